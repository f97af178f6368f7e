//! `debate`: a parallel opening round, a fixed number of rebuttal rounds, and one verdict.

use hopwise_tests::prelude::*;

const DEBATE: &str = "
    name: debate
    agents:
      pro: { instructions: IN-FAVOUR }
      con: { instructions: AGAINST }
      judge:
        instructions: JUDGE
        output: { type: object, required: [winner], properties: { winner: { type: string } } }
    steps:
      argue: { debate: { agents: [pro, con], judge: judge, rounds: 2 }, prompt: 'Should we move?' }";

#[tokio::test]
async fn each_round_sees_only_the_previous_positions_and_a_restart_repeats_no_round() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let opening_gate = Gate::new();
    let pro = environment.mock_agent("IN-FAVOUR").queue_replies([
        reply_text("yes-1").with_gate(&opening_gate),
        reply_text("yes-2"),
        reply_text("yes-3"),
    ]);
    let con = environment.mock_agent("AGAINST").queue_replies([
        reply_text("no-1").with_gate(&opening_gate),
        reply_text("no-2"),
        reply_text("no-3"),
    ]);
    let judge = environment.mock_agent("JUDGE").queue_replies([hang(), reply_json(json!({"winner": "con"}))]);
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(DEBATE, json!({})).await?;

    let openings = tokio::try_join!(pro.wait_for_call(1), con.wait_for_call(1))?;
    assert_eq!([openings.0.get_prompt(), openings.1.get_prompt()], ["Should we move?"; 2]);
    opening_gate.open();
    judge.wait_for_call(1).await?;
    environment.restart_all_processes().await?;

    assert_eq!(run.wait_for_output().await?, json!({"winner": "con"}));
    assert_eq!((pro.call_count(), con.call_count(), run.wait_for_result().await?.usage.hops), (3, 3, 4));
    assert_contains!(pro.list_calls()[1].get_prompt(), "no-1");
    assert_contains!(con.list_calls()[2].get_prompt(), "yes-2");
    assert_contains!(judge.list_calls()[1].get_prompt(), "Should we move?", "yes-3", "no-3");
    Ok(())
}
