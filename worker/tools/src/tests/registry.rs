//! Configuration and lookup.

use super::*;

#[tokio::test]
async fn patterns_select_each_tool_once_and_a_typo_suggests_the_nearest_name() {
    let environment = TestEnvironment::new(json!({
        "files": {"folder": {"path": ".", "write": true}, "approve": ["write"], "timeout": "5s"},
        "never_started": {"mcp": {"command": ["no-such-server"]}},
    }));
    let list_tools = async |patterns: &[&str]| {
        environment
            .registry
            .list_tools(&patterns.iter().map(|pattern| pattern.to_string()).collect::<Vec<_>>())
            .await
    };
    let tools = list_tools(&["files.*r*", "files", "echo"]).await.unwrap();
    let actual: Vec<_> = tools
        .iter()
        .map(|tool| (tool.name.as_str(), tool.requires_approval, tool.timeout.as_secs()))
        .collect();
    assert_eq!(
        actual,
        [
            ("files.read", false, 5),
            ("files.search", false, 5),
            ("files.write", true, 5),
            ("files.list", false, 5),
            ("echo", false, 60)
        ]
    );
    for (typo, expected_suggestion) in
        [("files.raed", "`files.read`"), ("fech", "`fetch`"), ("search", "`files.search`")]
    {
        let error = list_tools(&[typo]).await.unwrap_err().to_string();
        assert!(error.contains(expected_suggestion), "{error}");
    }
}

#[test]
fn configuration_errors_state_the_fix() {
    for (config, expected_text) in [
        (json!({}), "exactly one"),
        (json!({"command": ["a"], "fetch": {}}), "exactly one"),
        (json!({"command": []}), "is empty"),
        (json!({"command": ["a"], "env": {"A-B": "c"}}), "`A-B`"),
        (json!({"command": ["a"], "parameters": {"type": "thing"}}), "not a valid JSON Schema"),
        (
            json!({"command": ["a"], "parameters": {"$ref": "file:///no/such/schema"}}),
            "not a valid JSON Schema",
        ),
        (json!({"command": ["a"], "rate": {"tokens_per_minute": 1}}), "requests_per_minute"),
        (json!({"http": {"url": "shop.example/?key=sk-secret"}}), "https://"),
        (json!({"http": {"url": "https://shop.example", "method": "PSOT"}}), "POST"),
        (json!({"http": {"url": "https://shop.example", "headers": {"A": "sk-secret\nb"}}}), "line break"),
        (json!({"mcp": {}}), "either"),
        (json!({"folder": {"path": "absent"}}), "not a directory"),
        (json!({"folder": {"path": ".", "write": true}, "approve": ["wirte"]}), "`tool.write`"),
        (json!({"folder": {"path": "."}, "idempotent": ["raed"]}), "`tool.read`"),
    ] {
        let error = create_registry(json!({"tool": config}), Path::new("")).err().unwrap().to_string();
        assert!(error.contains(expected_text) && !error.contains("sk-secret"), "{error}");
    }
}

#[tokio::test]
async fn debug_output_contains_no_secret() {
    let tools = json!({
        "a": {"command": ["run", "sk-secret"], "env": {"A": "sk-secret"}},
        "b": {"http": {"url": "https://u:sk-secret@shop.example/sk-secret?k=sk-secret", "headers": {"A": "sk-secret"}}},
    });
    let config: ToolConfig = serde_json::from_value(tools["b"].clone()).unwrap();
    let listed_tools = TestEnvironment::new(tools).registry.list_tools(&["*".into()]).await.unwrap();
    assert!(!format!("{config:?} {listed_tools:?}").contains("sk-secret"));
}

#[tokio::test]
async fn echo_is_a_passthrough_unless_it_has_a_schema() {
    assert!(TestEnvironment::new(json!({})).registry.get_tool("echo").await.unwrap().is_passthrough());

    let environment =
        TestEnvironment::new(json!({"echo": {"parameters": {"properties": {"n": {"type": "integer"}}}}}));
    assert!(!environment.registry.get_tool("echo").await.unwrap().is_passthrough());
    let error = environment.call_tool("echo", json!({"n": "one"})).await.unwrap_err();
    assert_eq!(
        error,
        CallError::invalid_request(r#"invalid arguments: at /n: "one" is not of type "integer""#)
    );
}

#[tokio::test]
async fn a_duplicate_key_in_large_arguments_keeps_only_its_last_value() {
    let environment = TestEnvironment::new(json!({"send": {"command": ["cat"]}}));
    let tool = environment.registry.get_tool("send").await.unwrap();
    let padding = "x".repeat(hopwise_http::LARGE_VALUE_BYTES);
    let json = format!(r#"{{"to":"first","text":"{padding}","to":"last"}}"#);
    let actual = tool.check_and_deduplicate_arguments(&json).await.unwrap().into_json();
    assert_eq!(actual.replace(&padding, ""), r#"{"to":"last","text":""}"#);
}
