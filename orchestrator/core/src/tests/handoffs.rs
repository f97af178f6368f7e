//! `handoffs`: an agent passes its step to a peer.

use super::harness::*;

const WORKFLOW: &str = "
    name: main
    agents:
      front: { instructions: Triage., handoffs: [billing] }
      billing: { instructions: Refund., queue: billing }
      admin: { instructions: Administer. }
    steps: { help: { agent: front, prompt: Go } }";

#[test]
fn an_agent_hands_off_only_to_a_listed_peer() {
    let build_rule = |name| Rule::new(name, WORKFLOW).given(Submit(json!({})));
    let call_tools = |tools: &[&'static str]| {
        CallTools("help/front.1", tools.iter().map(|&tool| (tool, json!({"task": "Order 7"}))).collect())
    };
    let expect_replies = |replies| [Dispatch("help/front.1").with(json!({"replies": replies}))];
    let not_alone = json!({"error": Contains(&["only call of its turn"])});
    check_rules([
        build_rule("the peer runs on its own queue, and its output is the step's")
            .on(
                call_tools(&["handoff_to_billing"]),
                [Dispatch("help/billing.2")
                    .with(json!({"queue": "billing", "prompt": "Order 7", "hop_count": 2}))],
            )
            .on(Succeed("help/billing.2", json!("Refunded")), [Output(json!("Refunded"))]),
        build_rule("an unlisted peer is refused").on(
            call_tools(&["handoff_to_admin"]),
            expect_replies(json!([{"error": Contains(&["not one of"])}])),
        ),
        build_rule("a handoff with other calls in its turn is refused")
            .on(call_tools(&["handoff_to_billing"; 2]), expect_replies(json!([not_alone, not_alone]))),
    ]);
}
