"""Every bound holds at sampled points, for the ordinary model in float32 and in float64."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pellucid.core.taps import Cache
from pellucid.tasks.scoring import forced_margins
from pellucid.verification.proof import cells as cells_module
from pellucid.verification.proof import forms
from pellucid.verification.proof.cases import Family, Output
from pellucid.verification.proof.cells import Cells
from pellucid.verification.proof.graph import some_routes
from pellucid.verification.proof.network import Network
from pellucid.verification.proof.paths import kept
from pellucid.verification.proof.polytope import Polytope
from pellucid.verification.proof.regions import Region
from pellucid.verification.proof.tail import Leads, leads_in
from pellucid.verification.proof.unrolling import unroll

ALL = 10**6


def test_the_paths_are_the_inputs_with_their_tokens_and_right_outputs(small_tasks):
    for task in small_tasks.values():
        found = []
        for graph in map(unroll, task.definition.stepped.tables):
            routes = some_routes(graph.paths, graph.layers, ALL)
            inputs, (tokens, targets) = graph.inputs(routes), graph.spelled(routes)
            assert np.array_equal(targets, task.outputs(inputs))
            assert np.array_equal(tokens, task.solved(inputs)[0])
            assert ((graph.tokens[routes] >= 0).sum(1) == 1).all()  # Each position is filled once.
            if graph.loose:
                loose = some_routes(graph.loose, graph.layers, ALL)
                assert {*map(tuple, routes)} <= {*map(tuple, loose)}
            found += map(tuple, inputs)
        everything = task.layout.numbered(np.arange(task.layout.size))
        assert sorted(found) == sorted(map(tuple, everything))


def some_regions(task, model, rng):
    """Regions of a random family, with the letters of their inputs."""
    graph = unroll(task.definition.stepped.tables[-1])
    output = Output(graph, Cells(Network.of(model), graph), rng.integers(graph.targets.shape[1]))
    families = (Family(output, answer) for answer in rng.permutation(output.answers))
    for region in Region.all_of(next(family for family in families if family.size)):
        paths = kept(region.family.paths, region.allowed)[0]
        yield region, paths, some_routes(paths, graph.layers, ALL)


def streams_of(model, region, routes):
    """After attention: by each route through the layer in float32, and last in float64."""
    output = region.family.output
    tokens = torch.from_numpy(output.graph.spelled(routes)[0][:, : output.position + 1])
    site = "blocks.0.resid_mid" if model.settings.d_mlp else "blocks.0.resid_post"
    ways = [(model, 1, []), (model, None, []), (model, None, ["*.pattern", "*.scale"])]
    for network, last, more in [*ways, (copy.deepcopy(model).double(), None, [])]:
        cache = Cache(site, *more)
        network(tokens, tap=cache, last=last)
        yield cache.values[site][:, -1].double().numpy()


@pytest.mark.parametrize("seed", range(48))
def test_no_stream_passes_its_bound_and_one_heads_bound_is_met(seed, small_tasks, random_model):
    task, rng = list(small_tasks.values())[seed % 8], np.random.default_rng(seed)
    model = random_model(task, seed)
    for region, paths, routes in some_regions(task, model, rng):
        cells = region.family.output.cells
        directions = rng.normal(size=(20, model.settings.d_model))
        bounds, witnesses = region.reach(paths, region.family.output.project(directions))
        assert {*map(tuple, witnesses)} <= {*map(tuple, routes)}
        polytope = region.enclosure(paths)[0]
        for streams in streams_of(model, region, routes):
            farthest = (streams @ directions.T).max(0)
            assert (farthest <= bounds).all()
            along = (streams - polytope.origin) @ polytope.axes.T
            assert ((polytope.low <= along) & (along <= polytope.high)).all()
            assert (along @ polytope.faces.T <= polytope.reaches).all()
        is_sharp = np.diff(region.family.scores(region.queries)).max() < 1e-3
        if model.settings.heads == len(region.queries) == 1 and is_sharp:
            assert (bounds - farthest < 3e-3 * abs(directions) @ cells.sizes).all()


@pytest.mark.parametrize("seed", range(60))
def test_no_lead_is_below_its_bound_anywhere_in_a_box(seed, small_tasks, random_model):
    model, rng = random_model(small_tasks["sum"], seed), np.random.default_rng(seed)
    network, width = Network.of(model), model.settings.d_model
    finite = 0
    for size in (0, 1e-6, 1e-3, 0.03, 0.3, 3):
        centre = rng.normal(rng.choice([0, 20]), 2, width).astype(np.float32)
        edges = size * rng.normal(size=(width, width)) * rng.random(width) ** 3
        inside = np.clip(rng.normal(0, 2, (500, width)), -1, 1)  # Many are on faces or corners.
        points = torch.from_numpy(centre + inside @ edges.T)
        # Each point is moved to a float32, and the box grows to hold that step too.
        rounded = points.float()
        steps = (rounded - points).numpy()
        spans = abs(steps).max(0)
        box = np.column_stack([centre, edges, np.diag(spans)])
        inside = np.hstack([inside, steps / (spans + 1e-300)])
        leads = leads_in(network.tail, network.differences(1), box[None])
        planes = leads.centres + inside @ leads.slopes[0].T - leads.slack
        if np.isinf(leads.slack).all():  # The box is too wide to keep a norm's divisor from 0.
            continue
        finite += 1
        for stack in (model, copy.deepcopy(model).double()):
            stream = stack.blocks[0].feed(rounded.to(stack.embed.weight.dtype))
            logits = stack.read_out(stream).double().numpy()
            true = logits[:, 1:2] - np.delete(logits, 1, 1)
            divisor = np.ones((len(true), 1))
            if (kind := model.settings.norm) != "none":
                x = stream.double().numpy()
                x = x - x.mean(1, keepdims=True) if kind == "layer" else x
                divisor = np.sqrt((x**2).mean(1, keepdims=True) + model.settings.eps)
            assert (divisor <= leads.divisors).all()
            assert (true * divisor >= planes).all()
            assert (true >= np.where(leads.least > 0, leads.least, -np.inf)).all()
        if (
            size == 0 and model.settings.norm == "none"
        ):  # A bound of minus infinity would pass all the above.
            assert np.allclose(leads.least, true, atol=1e-3 * abs(logits).max(), rtol=0)
    assert finite >= 2


@pytest.mark.parametrize("seed", range(48))
def test_a_region_has_a_floor_only_if_no_margin_is_below_it(seed, small_tasks, random_model):
    """A bias makes the right answer nearly win everywhere, so that floors are near zero."""
    task, rng = list(small_tasks.values())[seed % 8], np.random.default_rng(seed)
    model = random_model(task, seed + 100, bias=True)
    region, _, routes = next(some_regions(task, model, np.random.default_rng(seed)))
    output, answer = region.family.output, region.family.answer

    def margins(routes):
        inputs = output.graph.inputs(routes)
        prompts, outputs = task.layout.prompts(inputs), task.outputs(inputs)
        return forced_margins(model, task.layout, prompts, outputs)[:, output.index]

    model.unembed.bias[answer] -= float(np.quantile(margins(routes), rng.choice([0, 0.1])))
    model.unembed.bias[answer] += float(rng.choice([0, 0.01, 1]))
    family = Family(
        Output(output.graph, Cells(Network.of(model), output.graph), output.index), answer
    )
    waiting, settled = [Region(family, region.queries, region.allowed)], []
    while waiting:
        attempt = waiting.pop().attempt(1)
        waiting += attempt.parts
        if not attempt.parts:
            own = some_routes(
                kept(family.paths, attempt.region.allowed)[0], output.graph.layers, ALL
            )
            assert attempt.floor <= 0 or margins(own).min() >= attempt.floor
            assert len(own) == attempt.size and (attempt.floor > 0 or len(own) == 1)
            settled += map(tuple, own)
    assert sorted(settled) == sorted(map(tuple, routes))


def test_a_cover_finds_a_small_hole_between_the_corners_and_skips_one_outside():
    def cone(hole):
        """The distance from a point, less 0.001."""

        def bound(boxes):
            away = boxes[..., 0] - hole
            distance = np.linalg.norm(away, axis=1, keepdims=True)
            slopes = (away / distance)[:, None] @ boxes[..., 1:]
            return Leads(distance - 0.001, slopes, 0 * distance, np.ones(len(boxes)))

        return bound

    axes = np.array([[0.6, 0.8], [-0.8, 0.6]])
    faces, reaches = np.array([[1.0, 1.0], [-1.0, 2.0]]), np.array([0.5, 1.0])
    polytope = Polytope(np.ones(2), axes, -np.ones(2), np.ones(2), faces, reaches, 1e-12)
    for place in np.random.default_rng(0).uniform(-1, 1, (100, 2)):
        floor = polytope.cover(cone(1 + place @ axes), np.ones(2), 10_000)
        beyond = (faces @ place - reaches).max()
        assert floor == 0 if beyond <= 0 else (floor > 0 or beyond < 0.01)


# What the bounds assume of functions, and of PyTorch's versions of them.

ACTIVATIONS = {
    "gelu": F.gelu,
    "gelu_new": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_as_smooth_and_as_accurate_as_assumed(name):
    function, kind = ACTIVATIONS[name], forms.ACTIVATIONS.index(name)
    x = torch.linspace(-40, 40, 400_001, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
    (bend,) = torch.autograd.grad(slope.sum(), x)
    assert (slope.abs() <= forms.STEEPEST).all() and (bend.abs() <= 2 ** -x.abs()).all()
    some = x.detach()[::1000]
    assert np.allclose([forms.activation(v, kind) for v in some.tolist()], function(some), 0, 1e-13)

    wide = torch.logspace(-30, 12, 100_000)
    single = torch.cat([x.detach().float(), wide, -wide])
    for given in (single, single[::97]):  # PyTorch has another kernel for strided tensors.
        error = (function(given).double() - function(given.double())).abs()
        assert (error <= forms.rounding(forms.ACTIVATION_ROUNDINGS) / 4 * given.abs()).all()


@pytest.mark.parametrize("keys", [2, 40, 1100])
def test_softmax_is_as_accurate_as_assumed_in_both_kernels(keys):
    scores = torch.randn(64, 1, keys, 1, generator=torch.Generator().manual_seed(0))
    scores = scores.sort(2).values * torch.linspace(0.1, 25, 64)[:, None, None, None]
    exact = scores.double()[:, 0, :, 0].softmax(-1)
    shown = torch.arange(keys)[-40:]
    wide = F.pad(scores, (0, len(shown) - 1))  # The fused kernel needs values as wide as keys.
    values = F.one_hot(shown, keys).T.float().expand_as(wide).contiguous()
    fused = F.scaled_dot_product_attention(torch.ones_like(wide[:, :, :2]), wide, values, scale=1)
    for found in (fused[:, 0, 0], scores[:, 0, :, 0].softmax(-1)[:, shown]):
        allowed = forms.rounding(cells_module.SOFTMAX_ROUNDINGS) / 2 * exact[:, shown] + 2.0**-120
        assert ((found - exact[:, shown]).abs() <= allowed).all()


@pytest.mark.parametrize("width", [2, 7, 64, 500])
def test_norms_are_as_accurate_as_assumed_even_far_from_zero(width):
    rng = np.random.default_rng(width)
    x = rng.normal(size=(400, width)) * 10 ** rng.uniform(-3, 3, (400, 1))
    x = (x + abs(x).max(1, keepdims=True) * rng.choice([0, 1, 100], (400, 1))).astype(np.float32)
    for kind, norm in ((forms.RMS_NORM, F.rms_norm), (forms.LAYER_NORM, F.layer_norm)):
        exact, error = x.astype(float), np.zeros(x.shape)
        forms.normalised(exact, error, kind, 1e-8)
        found = norm(torch.from_numpy(x), (width,), eps=1e-8).numpy()
        assert (abs(found - exact) <= error / 2).all()
        assert np.median(error) < 1e-5 * width * math.sqrt(width)
