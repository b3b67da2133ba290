"""Someone who reads a page by mouse, touch and keyboard, in any browser that has a WebDriver."""

import base64
import os
import shutil

import numpy as np
import pypdfium2
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.by import By
from selenium.webdriver.common.print_page_options import PrintOptions
from selenium.webdriver.support.wait import WebDriverWait


def _program(*names):
    """Both paths are always given to Selenium, which would otherwise download its own."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(
        f"{names[0]} is not on the PATH"
    )


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = _program(os.environ.get("PELLUCID_CHROMIUM", "chromium"))
    for flag in ("--headless", "--disable-quic", "--disable-component-update"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = _program("firefox", "firefox-esr")
    options.add_argument("--headless")
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver")))


def webkit():
    """It needs a display, such as `xvfb-run` gives."""
    return webdriver.WebKitGTK(service=webdriver.WebKitGTKService(_program("WebKitWebDriver")))


BROWSERS = {start.__name__: start for start in (chromium, firefox, webkit)}


class Reader:
    """Elements are given as CSS selectors."""

    def __init__(self, name):
        self.name, self.driver = name, BROWSERS[name]()
        self.driver.set_window_size(1200, 900)

    def open(self, path, address=""):
        self.driver.get("about:blank")
        self.driver.get(path.resolve().as_uri() + address)

    def until(self, condition):
        return WebDriverWait(self.driver, 30, 0.02).until(lambda _: condition())

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector):
        return self.until(lambda: self.all(selector))[0]

    def text(self, selector):
        return self.find(selector).text

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def settle(self):
        """Wait until the page has been drawn again, by when it has heard of any scrolling."""
        frame = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        self.driver.execute_async_script(frame)

    def scroll_to(self, selector):
        element = self.find(selector)
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)
        self.settle()
        return element

    def point(self, selector):
        ActionChains(self.driver, 0).move_to_element(self.scroll_to(selector)).perform()

    def click(self, selector):
        ActionChains(self.driver, 0).click(self.scroll_to(selector)).perform()

    def tap(self, selector):
        if self.name == "webkit":
            pytest.skip("WebKitGTK's driver sends a touch as a mouse's click")
        actions = ActionBuilder(self.driver, PointerInput("touch", "finger"), duration=0)
        actions.pointer_action.move_to(self.scroll_to(selector)).pointer_down().pointer_up()
        actions.perform()
        self.settle()

    def press(self, *keys):
        """Such as `press("TAB", "SHIFT+TAB", "ARROW_LEFT")`."""
        actions = ActionChains(self.driver, 0)
        for key in keys:
            together = [getattr(Keys, name) for name in key.split("+")]
            for one in together:
                actions.key_down(one)
            for one in reversed(together):
                actions.key_up(one)
        actions.perform()

    def enter(self, selector, text):
        field = self.scroll_to(selector)
        field.clear()
        field.send_keys(text + Keys.ENTER)

    def printed(self):
        """The first sheet as `(row, column, colour)`, with backgrounds off, as is the default."""
        if self.name == "webkit":
            pytest.skip("WebKitGTK's driver does not print")
        options = PrintOptions()
        options.background = False
        sheet = pypdfium2.PdfDocument(base64.b64decode(self.driver.print_page(options)))[0]
        return np.asarray(sheet.render().to_pil().convert("RGB")).astype(int)
