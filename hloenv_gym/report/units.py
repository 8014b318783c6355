"""Figures as people read them. A figure that is not known is a dash."""


def duration(nanoseconds: float | None) -> str:
    return _scaled(nanoseconds, 1000, (" ns", " us", " ms", " s"))


def size(count: float | None) -> str:
    return _scaled(count, 1024, (" B", " KiB", " MiB", " GiB"))


def amount(count: float | None) -> str:
    return _scaled(count, 1000, ("", " k", " M", " G", " T"))


def _scaled(value: float | None, step: int, units: tuple[str, ...]) -> str:
    if value is None:
        return "-"
    power = 0
    while value >= step - 0.5 and power < len(units) - 1:
        value, power = value / step, power + 1
    return (f"{value:.3g}" if value < 100 else f"{value:.0f}") + units[power]
