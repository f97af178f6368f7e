//! Operators, who deploy, submit, answer, replay, resolve and cancel.

use hopwise_protocol::{
    SubjectToken,
    views::DeadLetterView,
    wire::{
        Body, Cancel, Command, Deploy, Discard, Envelope, Letters, Replay, Resolve, Submission, Submitted,
        cancel, command::Kind,
    },
};
use hopwise_workflow::Source;
use serde_json::{Value, json};

use super::{
    deferred_work::list_all_questions,
    invariants::{MAX_BATCH_COST, MAX_RUN_TOKENS},
    journal::get_namespace,
    simulator::Simulator,
};

const WORKFLOWS: &str = include_str!("workflows.yaml");

const RUN_ID_COUNT: usize = 12;

impl Simulator {
    pub fn start_workload(&mut self) {
        self.deploy_workflows(1);
        (0..3).for_each(|_| self.submit_run());
    }

    /// Release 1 deploys every workflow, and a later release only those that contain `$RELEASE`.
    fn deploy_workflows(&mut self, release: u8) {
        for template in WORKFLOWS.split("---\n").filter(|text| release == 1 || text.contains("$RELEASE")) {
            let yaml = template
                .replace("$RELEASE", &release.to_string())
                .replace("$MAX_RUN_TOKENS", &MAX_RUN_TOKENS.to_string());
            let source_json = serde_json::to_string(&Source::from_yaml(&yaml)).unwrap();
            let envelope = self.build_command(Kind::Deploy(Deploy { source_json }));
            self.append_to_journal(get_namespace().format_control_journal_subject(), envelope.to_bytes());
        }
    }

    fn submit_run(&mut self) {
        let number = self.rng.usize(..RUN_ID_COUNT);
        // An offset of 1 submits the id under another workflow.
        let offset = usize::from(self.should_inject_fault(10));
        let workflows = ["payment", "delegation", "review", "payment", "delegation", "missing"];
        let mut submission =
            Submission { input_json: format!("{{\"n\":{number}}}"), ..Submission::default() };
        if number >= RUN_ID_COUNT / 2 {
            (submission.batch, submission.batch_max_cost) = ("batch".into(), Some(MAX_BATCH_COST));
        }
        let workflow = workflows[(number + offset) % workflows.len()];
        if workflow == "payment" && self.should_inject_fault(10) {
            submission.input_json = "{}".into();
        }
        let is_malformed = self.should_inject_fault(3);
        let submitted = Submitted {
            workflow: workflow.into(),
            submission: (!is_malformed).then_some(submission),
            sequence: self.submissions.len() as u64 + 1,
            time: self.now,
            ..Submitted::default()
        };
        self.submissions.push((format!("run-{number}"), submitted));
    }

    pub fn perform_operator_action(&mut self) {
        let reference = &self.checker.reference;
        let question = self.rng.choice(list_all_questions(reference, &self.records));
        let dead_letter = self.rng.choice(reference.list_dead_letters(&Default::default()));
        let select_id = |id: &SubjectToken| Some(Letters { ids: vec![id.to_string()], ..Letters::default() });
        match (self.rng.u8(..24), question, dead_letter) {
            (0..8, Some(question), _) => {
                let answer = format!("{{\"by\":\"tester\",\"approve\":{}}}", self.rng.u8(..4) > 0);
                self.send_journal_write(get_namespace().format_answer_subject(&question.id), answer.into());
            }
            _ if !self.injects_faults => {}
            (0..10, _, Some(dead_letter)) => {
                self.checker.allow_repeated_call(&dead_letter);
                let replay = Replay { letters: select_id(&dead_letter.id), ..Replay::default() };
                self.send_command(Kind::Replay(replay));
            }
            (10..13, _, _) => {
                let selection = Some(Letters { all: true, ..Letters::default() });
                self.send_command(Kind::Replay(Replay { letters: selection, ..Replay::default() }));
            }
            (13, _, Some(dead_letter)) => {
                self.send_command(Kind::Discard(Discard { letters: select_id(&dead_letter.id) }));
            }
            (14, _, _) => {
                let target = Some(cancel::Target::Run(format!("run-{}", self.rng.usize(..RUN_ID_COUNT))));
                self.send_command(Kind::Cancel(Cancel { target }));
            }
            (16, _, _) if self.checker.is_constrained() && self.rng.u8(..4) == 0 => {
                self.send_command(Kind::Cancel(Cancel {
                    target: Some(cancel::Target::Batch("batch".into())),
                }));
            }
            (15, _, _) => self.deploy_workflows(2),
            (20.., _, Some(dead_letter)) => {
                let value_json = self.build_resolve_value(&dead_letter).to_string();
                self.send_command(Kind::Resolve(Resolve { letter: dead_letter.id.to_string(), value_json }));
            }
            _ => self.submit_run(),
        }
    }

    /// The value that the dead letter's step, or its submission, has in a run without faults.
    fn build_resolve_value(&self, dead_letter: &DeadLetterView) -> Value {
        let Some(run_id) = &dead_letter.run else { return Value::Null };
        let number: u64 = run_id.rsplit('-').next().unwrap().parse().unwrap();
        let release = self.checker.get_release(run_id);
        match dead_letter.step.as_str() {
            "" | "check" | "locked" => json!({ "n": number }),
            path if let Some(suffix) = path.strip_prefix("child/each[") => {
                json!({ "i": suffix.trim_end_matches(']').parse::<u8>().unwrap(), "release": release })
            }
            path if path.contains("/review.") => json!({ "approved": true }),
            _ => json!("done"),
        }
    }

    fn build_command(&mut self, kind: Kind) -> Envelope {
        Envelope::new(format!("command-{}", self.rng.u64(..)), Body::Command(Command { kind: Some(kind) }))
    }

    fn send_command(&mut self, kind: Kind) {
        let envelope = self.build_command(kind);
        self.send_journal_write(get_namespace().format_control_journal_subject(), envelope.to_bytes());
    }
}
