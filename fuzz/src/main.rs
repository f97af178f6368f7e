//! Fuzzes the parsers of untrusted input. `HOPWISE_FUZZ` selects the target; all targets share one binary,
//! because building it takes longer than running it.
#![no_main]

use std::sync::LazyLock;

use hopwise_models::{Api, read_stream};
use hopwise_protocol::wire::Envelope;
use hopwise_workflow::{Source, Workflow, parse_json};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("HOPWISE_FUZZ").as_deref() {
    Ok("envelope") => fuzz_envelope,
    Ok("workflow") => fuzz_workflow,
    Ok("stream") => fuzz_stream,
    _ => panic!("set HOPWISE_FUZZ to envelope, workflow or stream"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

fn fuzz_envelope(bytes: &[u8]) {
    let Ok(envelope) = Envelope::from_bytes(bytes.to_vec().into()) else { return };
    assert_eq!(Envelope::from_bytes(envelope.to_bytes()).ok().as_ref(), Some(&envelope));
    for body in envelope.unbatch().into_iter().flatten().filter_map(|envelope| envelope.body) {
        let _ = body.decode_document::<serde_json::Value>();
    }
}

fn fuzz_workflow(bytes: &[u8]) {
    let Ok(yaml) = str::from_utf8(bytes) else { return };
    match Workflow::compile(&Source::from_yaml(yaml)) {
        Ok(workflow) => {
            let variables = parse_json(r#"{"input": {"text": "é", "items": [1, {}]}, "steps": {}}"#).unwrap();
            let _ = workflow.output.evaluate(&variables);
        }
        Err(errors) => assert!(!errors.to_string().is_empty()),
    }
}

fn fuzz_stream(bytes: &[u8]) {
    for api in [Api::OpenaiChat, Api::Openai, Api::Anthropic] {
        let read_text =
            |chunk_size| read_stream(api, &[], bytes.chunks(chunk_size)).map(|turn| turn.text).ok();
        assert_eq!(read_text(7), read_text(usize::MAX), "chunk boundaries must not change the result");
    }
}
