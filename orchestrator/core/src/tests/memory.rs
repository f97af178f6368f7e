//! `memory`: versioned stores that agents read and write.

use super::harness::*;

fn build_workflow(scope: &str) -> String {
    format!(
        "name: main
memory:
  notes: {{ scope: '{scope}', schema: {{ type: string }}, writers: [author], readers: [author, reader] }}
agents:
  author: {{ instructions: Write., memory: [notes] }}
  reader: {{ instructions: Read., memory: [notes] }}
steps:
  write: {{ for_each: range(2), agent: author, prompt: Go }}
  read: {{ agent: reader, prompt: Go }}"
    )
}

fn write_plan(path: &'static str, value: impl Into<Value>, version: u32) -> Event {
    CallTools(path, vec![("notes_write", json!({"key": "plan", "value": value.into(), "version": version}))])
}

fn read_plan() -> Event {
    CallTools("read", vec![("notes_read", json!({"key": "plan"}))])
}

fn expect_result(path: &'static str, result: Value) -> [Effect; 1] {
    [Dispatch(path).with(json!({"replies": [{"result": result}]}))]
}

fn expect_error(path: &'static str, substrings: &'static [&'static str]) -> [Effect; 1] {
    [Dispatch(path).with(json!({"replies": [{"error": Contains(substrings)}]}))]
}

#[test]
fn writes_are_versioned_and_validated() {
    let build_rule = |name| Rule::new(name, build_workflow("run")).given(Submit(json!({})));
    check_rules([
        build_rule("an entry has a version and an author, and belongs to one run")
            .on(write_plan("write[0]", "north", 0), expect_result("write[0]", json!({"version": 1})))
            .on(read_plan(), expect_result("read", json!({"value": "north", "version": 1, "by": "author"})))
            .given(Submit(json!({})).in_run("second"))
            .on(read_plan().in_run("second"), expect_result("read", json!({"found": false}))),
        build_rule("a write with a stale version is refused")
            .on(write_plan("write[0]", "north", 0), expect_result("write[0]", json!({"version": 1})))
            .on(write_plan("write[1]", "south", 0), expect_error("write[1]", &["conflict"]))
            .on(read_plan(), expect_result("read", json!({"value": "north"})))
            .on(write_plan("write[1]", "south", 1), expect_result("write[1]", json!({"version": 2}))),
        build_rule("a value that violates the schema is refused")
            .on(write_plan("write[0]", 7, 0), expect_error("write[0]", &["string"])),
        build_rule("a reader cannot write")
            .on(write_plan("read", "north", 0), expect_error("read", &["not one of"])),
    ]);
}

#[test]
fn a_keyed_store_is_shared_by_runs_with_the_same_key() {
    let build_rule = |name, customer: &str| {
        Rule::new(name, build_workflow("{{ input.customer }}"))
            .given(Submit(json!({"customer": "ada"})))
            .given(write_plan("write[0]", "north", 0))
            .given(Submit(json!({"customer": customer})).in_run("second"))
    };
    check_rules([
        build_rule("the same key reads the entry", "ada").on(
            read_plan().in_run("second"),
            expect_result("read", json!({"value": "north", "run": "first"})),
        ),
        build_rule("another key does not", "Ada")
            .on(read_plan().in_run("second"), expect_result("read", json!({"found": false}))),
        build_rule("an empty key is refused", "")
            .on(read_plan().in_run("second"), expect_error("read", &["`scope` is empty"])),
    ]);
}
