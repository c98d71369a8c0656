import pytest
from scipy import stats

from banditlog.stats.student import student


@pytest.mark.parametrize("freedom", [1, 2, 3, 9, 40, 41, 1000, 10**6])
def test_students_quantile_is_scipys(freedom):
    assert student(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-6)
