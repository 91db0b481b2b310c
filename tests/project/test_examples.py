import pytest
from support.paths import ROOT
from support.processes import run_python


def run_example(name, directory):
    finished = run_python(ROOT / "examples" / f"{name}.py", cwd=directory)
    assert finished.returncode == 0 and finished.stdout.startswith("Offline"), finished.stderr
    return finished.stdout


@pytest.mark.parametrize("name", ["quickstart", "manual_loop", "streaming"])
@pytest.mark.slow
def test_shop_example_prints_results_errors_and_final_text(name, tmp_path):
    text = run_example(name, tmp_path)
    assert (
        '{"reserved":2,"left":10}' in text and "has no product REF-999" in text and "I reserved two" in text
    )


@pytest.mark.slow
def test_refund_example_suspends_and_refunds_on_the_second_run(tmp_path):
    first = run_example("refund_approval", tmp_path)
    assert "not allowed" in first and "Waiting: Refund 19.90 of 19.90 to customer-1" in first
    assert '"refunded":"19.9"' in run_example("refund_approval", tmp_path)


@pytest.mark.slow
def test_internal_api_example_prints_the_order_and_the_404(tmp_path):
    text = run_example("internal_api", tmp_path)
    assert '"status":"shipped"' in text and "HTTP 404" in text


@pytest.mark.heavy
def test_data_frame_example_finds_a_row_beyond_the_truncated_result(tmp_path):
    text = run_example("data_frame", tmp_path)
    assert "of 50,000 items" in text and '{"41234":[41234,"Globex",1250.0,' in text


@pytest.mark.slow
def test_mcp_example_gives_each_user_their_own_tools_and_orders(tmp_path):
    _, customer, clerk = run_example("mcp_for_two_users", tmp_path).splitlines()
    assert "['list_orders']" in customer and '"number":7' in customer and '"number":8' not in customer
    assert "['list_orders', 'ship_order']" in clerk and '"number":8' in clerk
