"""The training loop.

A step depends only on the seed, the step's number and saved state. So one seed gives one
result, and a resumed run is bit-identical to one that never stopped.
"""

import functools
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pellucid.core import files
from pellucid.core.errors import InputError, within_memory
from pellucid.core.machines import Machine, followed_by
from pellucid.core.progress import progress_bar, say
from pellucid.core.recipe import ModuleSettings
from pellucid.core.run import (
    CHECKPOINT,
    LOCK,
    SEEN,
    SNAPSHOTS,
    WEIGHTS,
    Run,
    read_record,
    set_weights,
)
from pellucid.core.task import Batch, Reviewing
from pellucid.tasks.guests import as_guest
from pellucid.training.batches import Batches, Draw
from pellucid.training.checkpoint import Checkpoint, State
from pellucid.training.devices import pick_device, seed_generators, sent, working_copy
from pellucid.training.interrupts import deferred_interrupt
from pellucid.training.logbook import Log, logbook
from pellucid.training.losses import UnreadLosses
from pellucid.training.measures import OwnMeasure
from pellucid.training.optimizer import Optimizer, schedule
from pellucid.training.ranks import Ranks
from pellucid.training.replanning import replanned
from pellucid.training.snapshots import planned_snapshots

_SECONDS_BETWEEN_CHECKPOINTS = 30


class Trainer:
    def __init__(self, run: Run, device: str = "cpu") -> None:
        self.run, self.task, self.settings = run, run.task, run.recipe.train
        self._own_module = run.record.has_own_module
        self.ranks = Ranks()
        if self.ranks.count > self.settings.batch_size:
            raise InputError("there are more ranks than examples in a batch; start fewer")
        self.leads = self.ranks.own == 0
        self.batches = Batches(run, self.ranks, self._scored_model)
        self.device = pick_device(device)
        with within_memory("the model, with its optimiser's state,"):
            self.model = working_copy(run.model, self.device, self.settings.compile)
            self.optimizer = Optimizer(self.model, self.settings)
        self.state = State()
        self.unread = UnreadLosses(self.device, self.ranks.count)
        self.own_measure: OwnMeasure | None = None

    def train(self, use_wandb: bool = False, steps: int | None = None) -> State:
        """Train to the end, or to `steps` in all, from the run's checkpoint if it has one."""
        run, device = self.run, self.device
        kept_apart = torch.random.fork_rng([])
        if device.type != "cpu":
            kept_apart = torch.random.fork_rng([device], device_type=device.type)
        with self.ranks.joined(device), kept_apart, ExitStack() as stack:
            stack.enter_context(within_memory("the checkpoint"))
            run.folder = self.ranks.from_leader(lambda: self._lock(stack))
            saved, edited = self.ranks.from_leader(self._read_checkpoint)
            self.state = saved.state if saved else State()
            if steps is not None and steps != self.settings.steps:
                self.settings = replanned(self.settings, steps, self.state, run.name)
                run.recipe = replace(run.recipe, train=self.settings)
                run.record.settings = run.recipe.dump()
            if edited:
                self._keep_edited_weights()
                return self.state
            if self.leads:
                run.save_record()
                self.task.seen.write(run.folder / SEEN)
            self._restore(saved)
            del saved  # It is three times the model's size.
            self._record_machine()
            log = stack.enter_context(logbook(run, use_wandb and not self.state.finished))
            mend = "raise --train.accumulate, or make the model smaller"
            with torch.enable_grad(), within_memory("a step", mend):
                self._loop(log)
        return self.state

    def _lock(self, stack: ExitStack) -> Path:
        """Become the only one to train in the run's folder, which is returned."""
        run = self.run
        if run.read_only:
            raise InputError(f"{run.name} is read-only; train on in a copy of it")
        refusal = f"another process is training {run.name}; wait for it"
        stack.enter_context(files.locked(run.folder / LOCK, refusal))
        if read_record(run.folder).settings != run.record.settings:
            raise InputError(f"another process has just changed {run.name}; try again")
        for folder in (run.folder, run.folder / SNAPSHOTS):
            files.discard_drafts(folder, ".safetensors")
        return run.folder

    def _read_checkpoint(self) -> tuple[Checkpoint | None, bool]:
        """The checkpoint, if there is one, and whether the run's weights were edited after it."""
        if not (path := self.run.folder / CHECKPOINT).exists():
            return None, False
        saved = Checkpoint.read(path)
        return saved, saved.is_departed_from(self.run.folder / WEIGHTS)

    def _keep_edited_weights(self) -> None:
        """Training goes on from the checkpoint, so it would write over them."""
        run = self.run
        if not self.state.is_over(self.settings):
            raise InputError(
                f"{run.folder / WEIGHTS} was edited after its checkpoint, and training would "
                "replace it; move it elsewhere to go on from the checkpoint"
            )
        run.load_weights()
        say(f"{run.name} is finished. Its weights were edited since, and are left as they are.")

    def _record_machine(self) -> None:
        state, record = self.state, self.run.record
        if self.leads and not state.finished:
            machine = Machine.at_hand(self.device, self.ranks.count, state.step)
            record.machines = followed_by(record.machines, machine)
            self.run.save_record()

    def _loop(self, log: Log) -> None:
        state, settings, steps = self.state, self.settings, self.settings.steps
        log_every = max(1, settings.attempt_length // settings.logs)
        snapshots = planned_snapshots(settings)
        saved_at = clock = time.perf_counter()
        processor_start = time.process_time() - state.processor_seconds
        with deferred_interrupt() as interrupt, progress_bar("Training", steps, state.step) as show:
            while not state.finished and state.step < steps:
                if state.step in snapshots and self.leads:
                    files.write_tensors(self.run.snapshot_path(state.step), self.model.state_dict())
                self._step(interrupt.is_set)
                taken = state.step - state.attempt_began
                is_last = taken == settings.attempt_length or state.step == steps
                logs = is_last or not taken % log_every
                # Nothing is written until the losses before it are known to be finite.
                writes = logs or state.step in snapshots or interrupt.is_set()
                if not (writes or self.unread.are_due):
                    continue
                loss, stop = self._read_losses()
                now = time.perf_counter()
                state.seconds, clock = state.seconds + now - clock, now
                state.processor_seconds = time.process_time() - processor_start
                if logs:
                    log(self.ranks.from_leader(self._measure))
                    state.loss_sum, state.losses = 0.0, 0
                    self._review(taken)
                show(state.step, f"loss {loss:.3g}")
                if stop:
                    self._save()
                    say(f"Saved at step {state.step:,}. Go on: {self.run.command('resume')}")
                    raise KeyboardInterrupt
                if now - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                    self._save()
                    saved_at = now
            state.finished = True
            self._save()

    def _step(self, interrupted: Callable[[], bool]) -> None:
        """Nothing here waits for a GPU, unless the model or the search for hard inputs does."""
        state, parameters = self.state, self.optimizer.parameters.values()
        taken = state.step - state.attempt_began
        drawn = self.batches.draw(state.step, taken)
        on_gpu = self.device.type != "cpu"
        with self.batches.drawing_ahead(state.step + 1, taken + 1) if on_gpu else nullcontext():
            loss = self._backward(drawn)
            news = torch.stack([loss, torch.full_like(loss, interrupted())])
            self.ranks.add_up([news, *(p.grad for p in parameters if p.grad is not None)])
            if self.settings.clip:
                nn.utils.clip_grad_norm_(parameters, self.settings.clip)
            self.optimizer.step(schedule(self.settings, taken))
        self.unread.add(news)
        state.step += 1

    def _read_losses(self) -> tuple[float, bool]:
        """The latest loss, and whether any rank has been asked to stop."""
        state = self.state
        losses, stop = self.unread.read()
        for step, loss in enumerate(losses, state.step - len(losses) + 1):
            self._require_finite(math.isfinite(loss), step)
            state.loss_sum += loss
            state.losses += 1
        return losses[-1], stop

    def _backward(self, drawn: Draw) -> Tensor:
        """Take the gradients of this rank's pieces, and return their part of the loss."""
        size, ranks = self.settings.batch_size, self.ranks
        count = min(size, max(self.settings.accumulate, ranks.count))
        total = torch.zeros((), device=self.device)
        for index in range(ranks.own, count, ranks.count):
            start, stop = size * index // count, size * (index + 1) // count
            piece = {name: sent(t[start:stop], self.device) for name, t in drawn.batch.items()}
            seed_generators(self.device, drawn.dropout_seed + index)
            share = self._loss(piece) * ((stop - start) / size)
            share.backward()
            total += share.detach()
        return total

    def _loss(self, batch: Batch) -> Tensor:
        """The task's loss, and any term of the model's own, such as the balance of its experts."""
        loss_of = functools.partial(self.task.loss, batch=batch)
        model = self._as_called(self.model).train() if self._own_module else self.model
        regularized: Any = getattr(model, "regularized", None)
        halved = self.settings.precision == "bfloat16"
        with torch.autocast(self.device.type, torch.bfloat16, enabled=halved):
            return regularized(loss_of) if regularized else loss_of(model)

    def _scored_model(self) -> nn.Module:
        """The run's own model, brought up to date."""
        self.run.model.load_state_dict(self.model.state_dict())
        return self._as_called(self.run.model) if self._own_module else self.run.model

    def _as_called(self, module: nn.Module) -> nn.Module:
        """A module of the user's own, as the task calls it."""
        settings = self.run.recipe.model
        assert isinstance(settings, ModuleSettings)
        return as_guest(module, self.task, settings.causal)

    @torch.no_grad()
    def _measure(self) -> dict[str, float]:
        state = self.state
        row = {
            "step": state.step,
            "examples": state.step * self.settings.batch_size,
            "seconds": round(state.seconds, 3),
            "processor_seconds": round(state.processor_seconds, 3),
            "train_loss": state.loss_sum / state.losses,
        }
        row |= self.task.monitor(self._scored_model())
        return self.own_measure.added_to(row, self.run) if self.own_measure else row

    @torch.no_grad()
    def _review(self, taken: int) -> None:
        """Stop at the task's goal, or start afresh while the steps allow a whole attempt."""
        state, task, length, advice = self.state, self.task, self.settings.attempt_length, "go on"
        if isinstance(task, Reviewing):
            advice = self.ranks.from_leader(
                lambda: task.review(self._scored_model(), taken / length)
            )
        spent = taken == length
        room = state.step + length <= self.settings.steps
        if advice != "done" and room and (spent or advice == "restart"):
            say(f"Step {state.step:,}: short of the goal, so restarting from fresh weights.")
            seed = np.random.SeedSequence([self.run.record.seed, state.step]).generate_state(1)[0]
            self.model.load_state_dict(self.run.recipe.new_model(task, int(seed)).state_dict())
            self.optimizer = Optimizer(self.model, self.settings)
            state.attempt_began = state.step
        else:
            state.finished = advice == "done" or spent
            if advice == "restart" and (spent or state.step == self.settings.steps):
                say("The steps are spent and the goal was not reached; try more --steps.")

    def _require_finite(self, finite: bool, step: int) -> None:
        if not finite:
            raise InputError(
                f"the loss became NaN or infinite at step {step:,}, so "
                f"{self.run.name} keeps its checkpoint of step {self.run.step:,}; "
                "train again with a lower --train.lr or --train.muon_lr"
            )

    def _save(self) -> None:
        """The checkpoint is whole in itself, and goes first: the weights can be had from it."""
        finite = all(p.isfinite().all() for p in self.model.parameters())
        self._require_finite(finite, self.state.step + 1)
        weights, others = self._scored_model().state_dict(), dict(self.optimizer.state)
        if self.batches.hard_inputs is not None:
            others["hard_inputs"] = torch.from_numpy(self.batches.hard_inputs)
        if self.leads:
            Checkpoint(self.state, weights, others).write(self.run.folder / CHECKPOINT)
        self.run.step = self.state.step
        if self.leads:
            self.run.save_weights(self.state.finished)

    def _restore(self, saved: Checkpoint | None) -> None:
        path = self.run.folder / CHECKPOINT
        if saved is None:
            self._save()
            return
        set_weights(self.model, saved.weights, path)
        if not saved.others.keys() >= self.optimizer.state.keys():
            raise InputError(f"{path} is of another optimiser; put back the run's own settings")
        for name, tensor in self.optimizer.state.items():
            tensor.copy_(saved.others[name])
        if "hard_inputs" in saved.others:
            self.batches.hard_inputs = saved.others["hard_inputs"].numpy()
        self.run.step = self.state.step
        if self.state.finished and not self.state.is_over(self.settings):
            self.state.finished = False
            self._save()
