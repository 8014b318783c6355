"""A running program as the store knows it: its record, its account and its job."""

import contextlib
from dataclasses import asdict, replace

import jax

from hloenv_gym.deploy import earlier
from hloenv_gym.deploy.record import Key, Record, Use
from hloenv_gym.deploy.report import Report
from hloenv_gym.deploy.scripts import kin
from hloenv_gym.deploy.scripts.accounts import Account
from hloenv_gym.deploy.scripts.jobs import Job
from hloenv_gym.deploy.scripts.usage import Usage
from hloenv_gym.deploy.store import Store
from hloenv_gym.errors import InvalidInput
from hloenv_gym.storage import write_atomically
from hloenv_gym.xla.settings import changed_settings

_SECONDS_FOR_AN_OPERATION = 1e-3  # of XLA's compile, where that has not been timed


def key_of(usage: Usage) -> Key:
    usage.key = usage.key or Key.here(usage.compilation.program)
    return usage.key


def stored(store: Store, usage: Usage) -> Record | None:
    name, key = usage.compilation.name, key_of(usage)
    if path := store.of_key(name, asdict(key)):
        return record if (record := Record.load(path)).key == key else None
    if not any(map(earlier.is_script_plan, store.of_name(name))):
        return None
    bytecode = usage.compilation.bytecode_hash()
    old_key = earlier.script_key(name, bytecode, key.machine, jax.__version__, key.jaxlib)
    return Record.load(path) if (path := store.of_key(name, old_key)) else None


def untuned(usage: Usage) -> Record:
    name, caller, known = usage.compilation.name, usage.caller, usage.stored or usage.donor
    outline = (known and not usage.donor and known.outline) or usage.compilation.outline  # which takes time
    least = known.use.compile_seconds if known else 0.0
    compile_seconds = max(usage.compile_seconds, least or _SECONDS_FOR_AN_OPERATION * outline.operations)
    seconds, calls = usage.stock_use
    use = Use(caller.line, seconds, call=caller.call_of(name), calls=calls, compile_seconds=compile_seconds)
    return Record(key_of(usage), Report(name, False, "tuning ended early"), use=use, outline=outline)


def job(store: Store, usage: Usage, donor: Record | None) -> Job:
    return _job(store, usage, donor, untuned(usage))


def _job(store: Store, usage: Usage, donor: Record | None, record: Record) -> Job:
    compilation, key = usage.compilation, asdict(record.key)
    path = store.of_key(compilation.name, key)
    return Job(
        record,
        usage.stored,
        path or store.path_for(compilation.name, key, compilation.outline.structure),
        compilation.portable(),
        usage.arguments,
        record.use.seconds / max(record.use.calls, 1),
        changed_settings(),
        donor,
    )


def account(store: Store, usage: Usage) -> Account:
    record, obstacle = untuned(usage), usage.compilation.obstacle()
    is_new = not (usage.stored or obstacle)
    donor = usage.donor or (kin.donor_for(store, record) if is_new else None)
    return Account(
        record,
        usage.calls,
        usage.seconds,
        usage.saved,
        usage.waited,
        bool(usage.saved),
        usage.awaits_its_plan,
        usage.built and replace(usage.built, fused=None, placed=b""),
        obstacle,
        kin.changes(store, record, donor) if is_new or donor else "",
        usage.note,
        None if obstacle or usage.arguments is None else _job(store, usage, donor, record),
    )


def revise(store: Store, usage: Usage) -> None:
    """A record that was made in this run, by what the run has shown since."""
    path = store.of_key(usage.compilation.name, asdict(key_of(usage)))
    with contextlib.suppress(InvalidInput):  # then it stays as it is
        if path and usage.built and (known := Record.load(path)).use.is_provisional:
            seconds, calls = usage.stock_use
            record = known if usage.built.report.tuned else usage.built
            use = replace(known.use, seconds=seconds, calls=calls)
            write_atomically(path, replace(record, use=use).to_json())
