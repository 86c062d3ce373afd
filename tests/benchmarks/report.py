"""Medians and ratios, as a table."""

from statistics import median

from rich import box
from rich.table import Table

LEGEND = (
    "Figures are medians. In brackets: Semel's figure divided by that one. Spread: the range of the rounds' rates,\n"
    "as a share of their median. CPU: all of a system's processes and its Redis. RSS: its main process."
)


def _rate(sample):
    return sample.timing.operations / sample.timing.seconds


# Heading, how to get the figure from a sample, and its format.
COLUMNS = [
    ("Per second", _rate, ",.0f"),
    ("p50 ms", lambda sample: sample.timing.p50 and sample.timing.p50 * 1e3, ",.2f"),
    ("p99 ms", lambda sample: sample.timing.p99 and sample.timing.p99 * 1e3, ",.2f"),
    ("CPU µs each", lambda sample: sample.cpu_seconds / sample.timing.operations * 1e6, ",.1f"),
    ("RSS MiB", lambda sample: sample.resident_bytes / 2**20, ",.0f"),
]


def table(samples_by_system):
    ours = next(iter(samples_by_system.values()))
    columns = [(heading, figure, form) for heading, figure, form in COLUMNS if figure(ours[0]) is not None]
    result = Table("System", box=box.MARKDOWN)
    for heading in [*(heading for heading, _, _ in columns), "Spread"]:
        result.add_column(heading, justify="right")
    for name, samples in samples_by_system.items():
        rates = list(map(_rate, samples))
        cells = [_cell(samples, ours, figure, form) for _, figure, form in columns]
        result.add_row(name, *cells, f"{(max(rates) - min(rates)) / median(rates):.0%}")
    return result


def _cell(samples, ours, figure, form):
    value = median(map(figure, samples))
    if samples is ours or not value:
        return format(value, form)
    return f"{value:{form}} ({median(map(figure, ours)) / value:.2f}x)"
