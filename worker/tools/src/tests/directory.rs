//! The `folder` kind.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use CallErrorKind::Permanent;

use super::*;

/// Creates `docs/` with files and symlinks, and `secret.txt` outside it.
fn create_environment() -> TestEnvironment {
    let directory = TempDir::new().unwrap();
    let docs = directory.path().join("docs");
    fs::create_dir_all(docs.join("sub")).unwrap();
    fs::write(directory.path().join("secret.txt"), "refund secret").unwrap();
    fs::write(docs.join(".env"), "refund secret").unwrap();
    fs::write(docs.join("a.txt"), "Intro\nRefunds take a week\n").unwrap();
    fs::write(docs.join("sub/image.png"), b"\x89PNG\0").unwrap();
    for (link, target) in [
        ("alias", "a.txt"),
        ("leak", "../secret.txt"),
        ("settings", ".env"),
        ("up", ".."),
        ("new", "../new.txt"),
        ("sub/loop", ".."),
    ] {
        symlink(target, docs.join(link)).unwrap();
    }
    TestEnvironment::with_directory(
        directory,
        json!({"files": {"folder": {"path": "docs", "write": true}}, "view": {"folder": {"path": "docs"}}}),
    )
}

#[tokio::test]
async fn list_and_search_return_only_accessible_entries() {
    let environment = create_environment();
    let build_entry = |path| json!({"path": path, "type": "file", "bytes": 26});
    let entries = environment.call_tool("view.list", json!({})).await.unwrap();
    assert_eq!(
        entries,
        json!([build_entry("a.txt"), build_entry("alias"), {"path": "sub", "type": "folder"}])
    );

    let result = environment.call_tool("view.search", json!({"query": "REFUND"})).await.unwrap();
    let build_match = |path| json!({"path": path, "line": 2, "text": "Refunds take a week"});
    assert_eq!(
        (&result["matches"], &result["more"]),
        (&json!([build_match("a.txt"), build_match("alias")]), &json!(false))
    );
    assert!(result["skipped"].to_string().contains("sub/image.png: it is not UTF-8"), "{result}");
    assert!(environment.registry.get_tool("view.write").await.is_err());
}

#[tokio::test]
async fn paths_outside_the_root_and_hidden_paths_are_rejected() {
    let environment = create_environment();
    let absolute_path = environment.directory.path().join("secret.txt");
    for path in [
        "../secret.txt",
        "sub/../../secret.txt",
        absolute_path.to_str().unwrap(),
        "leak",
        "up/secret.txt",
        "up/x/y",
        "new",
    ] {
        environment.assert_call_fails("files.read", json!({"path": path}), Permanent, "leads out").await;
        environment.assert_call_fails("files.list", json!({"path": path}), Permanent, "leads out").await;
        environment
            .assert_call_fails("files.search", json!({"path": path, "query": "a"}), Permanent, "leads out")
            .await;
        environment
            .assert_call_fails("files.write", json!({"path": path, "content": "x"}), Permanent, "leads out")
            .await;
    }
    environment.assert_call_fails("files.read", json!({"path": ".env"}), Permanent, "hidden").await;
    environment.assert_call_fails("files.read", json!({"path": "settings"}), Permanent, "hidden").await;
    environment
        .assert_call_fails("files.write", json!({"path": ".git/hooks/x", "content": ""}), Permanent, "hidden")
        .await;
    assert_eq!(fs::read_to_string(absolute_path).unwrap(), "refund secret");
    assert_eq!(fs::read_dir(environment.directory.path()).unwrap().count(), 2);
}

#[tokio::test]
async fn write_creates_parent_directories_and_preserves_permissions() {
    let environment = TestEnvironment::new(json!({"out": {"folder": {"path": "out", "write": true}}}));
    let write_file = async |path, content| {
        environment.call_tool("out.write", json!({"path": path, "content": content})).await
    };
    assert_eq!(environment.call_tool("out.list", json!({})).await.unwrap(), json!([]));
    write_file("x/y.md", "first").await.unwrap();
    let file = environment.directory.path().join("out/x/y.md");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    write_file("x/y.md", "second").await.unwrap();
    assert_eq!(environment.call_tool("out.read", json!({"path": "./x/y.md"})).await.unwrap(), "second");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    assert!(write_file("x", "over a directory").await.is_err());
    assert_eq!(
        fs::read_dir(environment.directory.path().join("out")).unwrap().count(),
        1,
        "the temporary file was not removed"
    );
}

#[tokio::test]
async fn read_normalizes_encodings_and_line_endings() {
    let environment = TestEnvironment::new(json!({"files": {"folder": {"path": "."}}}));
    let utf16: Vec<u8> = "\u{feff}café\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in ["café\nb".as_bytes(), "\u{feff}café\r\nb".as_bytes(), &utf16] {
        fs::write(environment.directory.path().join("f"), bytes).unwrap();
        assert_eq!(environment.call_tool("files.read", json!({"path": "f"})).await.unwrap(), "café\nb");
    }
    fs::write(environment.directory.path().join("f"), b"caf\xe9").unwrap();
    environment.assert_call_fails("files.read", json!({"path": "f"}), Permanent, "save it as UTF-8").await;
}

#[tokio::test]
async fn search_limits_matches_and_truncates_long_lines() {
    let environment = TestEnvironment::new(json!({"files": {"folder": {"path": "."}}}));
    fs::write(
        environment.directory.path().join("f"),
        format!("{0}needle{0}\n", "é".repeat(1000)).repeat(300),
    )
    .unwrap();
    let result = environment.call_tool("files.search", json!({"query": "needle"})).await.unwrap();
    assert_eq!((result["matches"].as_array().unwrap().len(), &result["more"]), (200, &json!(true)));
    let text = result["matches"][0]["text"].as_str().unwrap();
    assert!(text.contains("needle") && text.chars().count() == 400);
}

#[tokio::test]
async fn symlinks_that_resolve_beneath_the_root_are_followed() {
    let environment = create_environment();
    let docs = environment.directory.path().join("docs");
    symlink(docs.join("a.txt"), docs.join("absolute")).unwrap();
    symlink("../docs/a.txt", docs.join("via_parent")).unwrap();
    for path in ["alias", "absolute", "via_parent", "sub/loop/a.txt"] {
        environment.call_tool("files.write", json!({"path": path, "content": path})).await.unwrap();
        assert_eq!(fs::read_to_string(docs.join("a.txt")).unwrap(), path);
        assert_eq!(environment.call_tool("files.read", json!({"path": path})).await.unwrap(), path);
    }
    environment
        .assert_call_fails("files.read", json!({"path": "sub/../a.txt"}), Permanent, "without `..`")
        .await;
}

#[tokio::test]
async fn hidden_names_are_accessible_if_enabled() {
    let environment = TestEnvironment::new(json!({"files": {"folder": {"path": ".", "hidden": true}}}));
    fs::write(environment.directory.path().join(".env"), "a").unwrap();
    assert_eq!(environment.call_tool("files.read", json!({"path": ".env"})).await.unwrap(), "a");
    let entries = environment.call_tool("files.list", json!({})).await.unwrap();
    assert_eq!(entries, json!([{"path": ".env", "type": "file", "bytes": 1}]));
}

#[tokio::test]
async fn a_named_pipe_is_neither_listed_nor_read() {
    let environment = TestEnvironment::new(json!({"files": {"folder": {"path": ".", "write": true}}}));
    let status = Command::new("mkfifo").arg("pipe").current_dir(&environment.directory).status().await;
    assert!(status.unwrap().success());
    assert_eq!(environment.call_tool("files.list", json!({})).await.unwrap(), json!([]));
    environment.assert_call_fails("files.read", json!({"path": "pipe"}), Permanent, "not a file").await;
    environment.assert_call_fails("files.list", json!({"path": "pipe"}), Permanent, "Not a directory").await;
    let arguments = json!({"path": "pipe/a", "content": ""});
    environment.assert_call_fails("files.write", arguments, Permanent, "Not a directory").await;
}
