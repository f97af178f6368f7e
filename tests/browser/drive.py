"""Runs one scenario of tests/e2e/dashboard.rs in Chromium. Usage: CHROMIUM URL SCENARIO [ARGUMENT...]

Each `reached:` line on stdout tells the Rust test that the scenario has reached that stage.
"""

import re
import sys

from playwright.sync_api import Locator, Page, expect, sync_playwright

TIMEOUT_MS = 60_000


def report_stage(stage):
    print(f"reached: {stage}", flush=True)


def find_link(container, name):
    return container.get_by_role("link", name=name, exact=isinstance(name, str))


def find_button(container, name):
    return container.get_by_role("button", name=name, exact=True)


def find_section_link(page, name):
    return find_link(page.get_by_role("navigation", name="Sections"), re.compile(f"^{name}"))


def find_region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def find_graph_node(page, step):
    return find_region(page, "Graph").get_by_role("link").filter(has=page.get_by_text(step, exact=True))


def expect_title(page, name, state):
    expect(page.get_by_role("heading", level=1)).to_have_text(name + state)


def activate_by_keyboard(page: Page, target: Locator):
    """Focuses `target` using only Tab, and presses Enter."""
    expect(target).to_be_visible()
    for _ in range(100):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
    raise AssertionError(f"Tab never reaches {target}")


def follow_run(page: Page, run, markup):
    activate_by_keyboard(page, find_link(page, run))
    expect_title(page, run, "running")
    expect(find_graph_node(page, "draft")).to_contain_class("running")
    expect(find_graph_node(page, "refund")).to_contain_class("pending")

    with page.expect_response(re.compile("/live/")):
        activate_by_keyboard(page, find_graph_node(page, "draft"))
    transcript = find_region(page, "Transcript")
    expect(transcript).to_contain_text("Order 7 broke")
    expect(transcript.locator(".call")).to_contain_text("lookup")
    report_stage("following")

    # The model has not ended its reply, so this text can only have been streamed.
    expect(transcript.locator(".writing pre")).to_have_text(markup)
    expect(transcript.locator(".call pre").last).to_contain_text("<script>")
    report_stage("streamed")

    expect_title(page, "draft", "succeeded")
    expect(transcript.locator(".writing")).to_have_count(0)
    expect(transcript.locator("pre").last).to_have_text(markup)
    expect(find_region(page, "Output").locator("pre")).to_have_text(markup)
    expect(page.locator("main :is(script, img)")).to_have_count(0)

    activate_by_keyboard(page, find_link(page, run))
    expect_title(page, run, "waiting")
    activate_by_keyboard(page, find_link(page, "Answer 1 question"))
    # JavaScript's own numbers would show this one as 1.2345678901234568e+25.
    expect(page.get_by_role("article")).to_contain_text('"order": 12345678901234567890123456')
    expect(page.get_by_role("article")).to_contain_text(r"\u{202e}")
    page.get_by_label("Answer as").fill("tester")
    activate_by_keyboard(page, find_button(page, "Approve"))
    expect(page.get_by_text("Nothing to answer")).to_be_visible()

    expect(find_section_link(page, "Dead letters")).to_have_text("Dead letters1")
    activate_by_keyboard(page, find_section_link(page, "Dead letters"))
    expect(page.locator(".letter")).to_contain_text("<script>")
    activate_by_keyboard(page, find_button(page, "Replay"))
    expect(page.get_by_text("No dead letters")).to_be_visible()

    activate_by_keyboard(page, find_section_link(page, "Runs"))
    activate_by_keyboard(page, find_link(page, run))
    expect_title(page, run, "succeeded")
    expect(page.get_by_text("revision 2")).to_be_visible()
    expect(find_region(page, "Graph")).to_contain_text("Critical path: draft → refund → notify")
    expect(find_region(page, "Cost by model").get_by_role("row").last).to_contain_text(
        re.compile(r"default.*2,200\$0\.0090")
    )
    expect(find_region(page, "Output").locator("pre")).to_have_text(markup)
    assert page.evaluate("window.ran") is None


def sign_in_and_answer(page: Page, token):
    for attempt in ["not-the-right-token", token]:
        page.get_by_label("Token").fill(attempt)
        find_button(page, "Sign in").click()
        expect(page.get_by_text("That is not the token")).to_have_count(int(attempt != token))
    find_section_link(page, "Questions").click()

    approval_question = page.get_by_role("article").filter(has_text="Go on?")
    approval_question.get_by_label("Comment").fill("not today")
    with page.expect_response(re.compile("/api/questions")):
        approval_question.get_by_label("Comment").press("Enter")

    find_button(page, "Answer").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text('"minimum": 9007199254740993')
    for input_text, expected_error in [("twelve", "not JSON"), ('"twelve"', "does not fit")]:
        dialog.get_by_label("Value").fill(input_text)
        find_button(dialog, "Send").click()
        expect(dialog.get_by_role("alert")).to_contain_text(expected_error)
        expect(dialog.get_by_label("Value")).to_have_value(input_text)
    dialog.get_by_label("Value").fill("12345678901234567890123456")
    find_button(dialog, "Send").click()

    expect(page.get_by_role("article")).to_have_count(1)
    expect(approval_question.get_by_label("Comment")).to_have_value("not today")
    # The second click of a double click that began on a removed question must not submit an answer.
    find_button(approval_question, "Approve").dispatch_event("click", {"detail": 2})
    find_button(approval_question, "Reject").click()
    expect(page.get_by_text("Nothing to answer")).to_be_visible()


def expect_group_replay_rejection(page: Page, group: Locator):
    dialog = page.get_by_role("dialog")
    find_button(group, "Replay all 3").click()
    find_button(dialog, "Replay").click()
    expect(dialog.get_by_role("alert")).to_contain_text("would repeat a non-idempotent call")
    find_button(dialog, "Back").click()
    expect(group.locator(".letter")).to_have_count(3)


def replay_payments(page: Page):
    find_section_link(page, "Dead letters").click()
    expect_group_replay_rejection(page, find_region(page, "invalid_output pay › pay"))

    dead_letter = page.locator(".letter", has_text="pay-1")
    expect(dead_letter).to_contain_text("A replay repeats a side effect")
    find_button(dead_letter, "Replay").click()
    find_button(page.get_by_role("dialog"), "Send it again").click()
    expect(page.locator(".letter")).to_have_count(2)


def resolve_dead_letters(page: Page):
    find_section_link(page, "Dead letters").click()
    dialog = page.get_by_role("dialog")

    unknown_outcome_group = find_region(page, "outcome_unknown pay › pay")
    expect(unknown_outcome_group.locator(".letter")).to_have_count(3)
    expect_group_replay_rejection(page, unknown_outcome_group)
    find_button(unknown_outcome_group.locator(".letter", has_text="pay-0"), "Resolve").click()
    dialog.get_by_label("Value").fill('{"paid": "by hand"}')
    find_button(dialog, "Resolve").click()
    expect(unknown_outcome_group.locator(".letter")).to_have_count(2)
    find_button(unknown_outcome_group.locator(".letter", has_text="pay-1"), "Replay").click()
    find_button(dialog, "Send it again").click()
    expect(unknown_outcome_group.locator(".letter")).to_have_count(1)
    find_button(unknown_outcome_group, "Details").click()
    expect(dialog).to_contain_text('"run_id": "pay-2"')
    page.keyboard.press("Escape")
    find_button(unknown_outcome_group, "Drop").click()
    find_button(dialog, "Drop").click()
    expect(unknown_outcome_group).to_have_count(0)

    expect(page.locator(".letter")).to_have_count(3)
    find_link(page, "Show all 5").click()
    expect(page.locator(".letter")).to_have_count(5)
    find_button(page, "Replay all 5").click()
    find_button(dialog, "Replay").click()
    expect(page.get_by_text("Replayed 5 dead letters")).to_be_visible()
    expect(page.get_by_text("No dead letters")).to_be_visible()


def read_estimated_usage(page: Page):
    find_link(page, "job").click()
    expect(page.locator(".stat", has_text="0 measured")).to_contain_text("Tokens≤")
    for name in ["Graph", "Timeline", "Cost by model"]:
        expect(find_region(page, name)).to_contain_text("≤")
    find_graph_node(page, "draft").click()
    expect(find_region(page, "Transcript")).to_contain_text("≤")


def find_and_cancel(page: Page):
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    find_link(page, "Next").click()
    expect(rows).to_have_count(11)
    page.get_by_label("Workflow").select_option("wide")
    expect(rows).to_have_count(1)
    page.get_by_label("Status").select_option("failed")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Status")).to_have_value("")

    find_link(page, "wide-run").click()
    expect(find_graph_node(page, "each")).to_contain_text("120 items")
    find_graph_node(page, "each").click()
    expect(rows).to_have_count(50)
    find_link(page, "All in order").click()
    find_link(page, "Last").click()
    expect(page.get_by_text("101–120 of 120")).to_be_visible()
    rows.last.get_by_role("link").click()
    expect(find_region(page, "Output")).to_contain_text('"number": 119')

    find_section_link(page, "Queues").click()
    expect(page.get_by_text("No worker serves nobody, which holds 1 task")).to_be_visible()
    expect(find_region(page, "Workers").locator("tbody tr")).to_have_count(1)

    find_section_link(page, "Runs").click()
    page.get_by_role("searchbox").fill("wide-run")
    page.keyboard.press("Enter")
    expect(page.locator(".notice", has_text="What it waits for")).to_contain_text("nobody")
    find_button(page, "Cancel run").click()
    find_button(page.get_by_role("dialog"), "Cancel the run").click()
    expect_title(page, "wide-run", "cancelled")


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in [
        follow_run,
        sign_in_and_answer,
        replay_payments,
        resolve_dead_letters,
        read_estimated_usage,
        find_and_cancel,
    ]
}


def main(chromium, url, scenario, *arguments):
    errors = []
    origin, _, token = url.partition("/#token=")

    def check_request(request):
        if not request.url.startswith(f"{origin}/"):
            errors.append(f"loaded {request.url}")
        if token and token in request.url.partition("#")[0] + request.headers.get("referer", ""):
            errors.append(f"sent the token with {request.url}")

    def check_console_message(message):
        # Chromium logs every 4xx response, which some scenarios expect. It also drops open
        # requests when the machine gains a network interface, as when a container starts.
        if message.type == "error" and not re.search("status of 40[01]|ERR_NETWORK_CHANGED", message.text):
            errors.append(message.text)

    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("console", check_console_message)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", check_request)
        page.goto(url)
        # Polls recover from a dropped request, but a dropped script request is not retried.
        if not find_section_link(page, "Runs").count():
            page.reload()
        try:
            expect(page).not_to_have_url(re.compile("token"))
            SCENARIOS[scenario](page, *arguments)
            assert not page.context.cookies()
        except Exception as error:
            error.add_note(f"errors: {errors}\npage text: {page.locator('body').inner_text()!r}")
            raise
    assert not errors, errors


if __name__ == "__main__":
    main(*sys.argv[1:])
