"""Where `SummaryWriter` warns of a value, the event writers raise `InvalidValueError`."""

import pytest

from tests.summary_writer.test_never_raises import Lazy, Unreadable

HUGE = 10**5000
CASES = {
    "scalar": ("'a'.*not set", "write_scalar", "a", 0, Unreadable()),
    "scalars": ("k is missing", "write_scalars", 0, {"a": Lazy(k="???")}),
    "array": ("'a'.*not set", "write_histogram", "a", 0, [Unreadable()]),
    "cell": ("'a'.*not set", "write_table", "a", 0, [[Unreadable()]]),
    "config": ("not set", "write_hparams", Unreadable()),
    "hparam": ("'a/k'.*k is missing", "write_hparams", {"a": Lazy(k="???")}),
    "huge hparam": ("'a'.*16,610 bits", "write_hparams", {"a": [HUGE]}),
    "huge key": ("16,610 bits", "write_hparams", {HUGE: 1}),
    "huge tag": ("16,610 bits", "write_scalar", HUGE, 0, 1),
    "huge text": ("'a'.*16,610 bits", "write_text", "a", 0, HUGE),
    "huge wall time": ("'a'.*16,610 bits", "write_scalar", "a", (0, HUGE), 1),
}


@pytest.mark.parametrize("name", CASES)
def test_the_error_names_the_cause(log, name):
    log.refuses(*CASES[name])
