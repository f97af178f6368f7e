//! `schedule`: ticks in the journal.

use super::harness::*;

const SCHEDULED: &str =
    "name: main\nschedule: { cron: '* * * * *' }\nsteps: { time: { value: '{{ run.time }}' } }";

#[test]
fn each_tick_starts_at_most_one_run() {
    check_rules([
        Rule::new("`run.time` is the scheduled time", SCHEDULED)
            .given(Advance(HOUR))
            .on(Tick(MINUTE, 0), [Output(json!("2027-01-15T08:01:00Z"))])
            .on(Tick(2 * MINUTE, 0).in_run("second"), [Output(json!("2027-01-15T08:02:00Z"))]),
        Rule::new("a duplicate tick is ignored, even after its run has expired", SCHEDULED)
            .given(Advance(MINUTE))
            .given(Tick(MINUTE, 0))
            .on(Redeliver, [])
            .given(Advance(HOUR))
            .given(Expire(HOUR))
            .on(Redeliver, []),
        Rule::new("a tick that arrives after a later one is ignored", SCHEDULED)
            .given(Advance(HOUR))
            .given(Tick(2 * MINUTE, 0))
            .on(Tick(MINUTE, 0).in_run("second"), []),
        Rule::new("a tick from before the deploy is ignored", SCHEDULED).on(Tick(0, 0), []),
        Rule::new("a tick of a replaced version is ignored", SCHEDULED)
            .given(Deploy("name: main\nsteps: { time: { value: unscheduled } }"))
            .given(Advance(MINUTE))
            .on(Tick(MINUTE, 0), [])
            .on(Submit(json!({})).in_run("second"), [Output(json!("unscheduled"))]),
        Rule::new("redeploying the live version skips no tick", SCHEDULED)
            .given(Advance(HOUR))
            .given(Deploy(SCHEDULED))
            .on(Tick(MINUTE, 0), [Output(json!("2027-01-15T08:01:00Z"))]),
    ]);
}
