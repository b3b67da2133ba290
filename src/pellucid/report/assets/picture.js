"use strict";

// A picture that the reader drops, pastes or chooses, as a model reads it.
const Picture = {
  // Calls `use(planes, name)`, with planes as `(channel, row, column)` from 0 to 255, and shows
  // the sentence that it returns.
  listen(zone, size, use) {
    const take = async (file) => {
      const problem = zone.querySelector(".problem");
      const bitmap = file && (await createImageBitmap(file).catch(() => null));
      if (!bitmap) {
        problem.textContent = file
          ? `${Refusal.quote(file.name)} is damaged, or is not a picture that this browser reads; save it as JPEG or PNG.`
          : "That is not a file; save the picture, and then drop it here.";
        return;
      }
      problem.textContent = "";
      zone.querySelector('[role="status"]').textContent = use(Picture.square(bitmap, size), file.name);
    };
    const chooser = zone.querySelector("input");
    chooser.addEventListener("change", () => chooser.files.length && take(chooser.files[0]));
    document.addEventListener("paste", ({ clipboardData }) => clipboardData.files.length && take(clipboardData.files[0]));
    // The whole page takes a drop, or a near miss would replace the report with the picture.
    document.addEventListener("dragover", (event) => event.preventDefault());
    document.addEventListener("drop", (event) => {
      event.preventDefault();
      take(event.dataTransfer.files[0]);
      zone.scrollIntoView({ block: "nearest" });
    });
  },

  // The largest central square, on white, scaled as Pillow's `ImageOps.fit` does.
  square(bitmap, size) {
    const side = Math.min(bitmap.width, bitmap.height);
    // Browsers differ in how they scale, so they are left only the first, harmless part of it.
    const drawn = Math.min(side, Math.max(1024, 4 * size));
    const context = Object.assign(document.createElement("canvas"), { width: drawn, height: drawn }).getContext("2d");
    Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" }).fillRect(0, 0, drawn, drawn);
    context.drawImage(bitmap, (bitmap.width - side) / 2, (bitmap.height - side) / 2, side, side, 0, 0, drawn, drawn);
    const pixels = context.getImageData(0, 0, drawn, drawn).data;
    const filters = Picture.bicubic(drawn, size);
    const scaled = (valueAt) => Uint8ClampedArray.from(filters, ({ first, weights }) => weights.reduce((sum, weight, i) => sum + weight * valueAt(first + i), 0));
    return [0, 1, 2].map((channel) => {
      const narrow = Array.from({ length: drawn }, (_, y) => scaled((x) => pixels[4 * (y * drawn + x) + channel]));
      const columns = filters.map((_, x) => scaled((y) => narrow[y][x]));
      return filters.map((_, y) => columns.map((column) => column[y]));
    });
  },

  // For each new pixel in a line, the first old one that it draws on, and the weights from there on.
  bicubic(from, to) {
    const reach = Math.max(from / to, 1);
    const cubic = (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0);
    return Array.from({ length: to }, (_, index) => {
      const centre = ((index + 0.5) * from) / to;
      const first = Math.max(0, Math.floor(centre - 2 * reach + 0.5));
      const length = Math.min(from, Math.floor(centre + 2 * reach + 0.5)) - first;
      const weights = Array.from({ length }, (_, i) => cubic(Math.abs(first + i + 0.5 - centre) / reach));
      const total = Rows.sum(weights);
      return { first, weights: weights.map((weight) => weight / total) };
    });
  },

  // A data URL of one plane for grey, or of three for colour.
  url(planes) {
    const size = planes[0].length;
    const image = new ImageData(size, size);
    image.data.forEach((_, at) => {
      const pixel = at >> 2, channel = at & 3;
      image.data[at] = channel === 3 ? 255 : planes[channel % planes.length][Math.floor(pixel / size)][pixel % size];
    });
    const canvas = Object.assign(document.createElement("canvas"), { width: size, height: size });
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas.toDataURL();
  },
};
