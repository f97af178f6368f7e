//! The `http` and `fetch` kinds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use CallErrorKind::*;
use axum::body::Body;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::{Json, Router};
use tokio::net::TcpListener;

use super::*;

struct MockServer {
    address: String,
    port: u16,
    request_count: Arc<AtomicUsize>,
}

async fn start_server() -> MockServer {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, request_count) = (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
    let counter = request_count.clone();
    let router = Router::new().fallback(move |method, uri, headers, body| {
        counter.fetch_add(1, SeqCst);
        handle_request(method, uri, headers, body)
    });
    tokio::spawn(axum::serve(listener, router).into_future());
    MockServer { address: address.to_string(), port: address.port(), request_count }
}

async fn handle_request(method: Method, uri: Uri, headers: HeaderMap, body: String) -> Response {
    let get_header = |name| headers.get(name).map(|value| value.to_str().unwrap());
    match &uri.path()[1..] {
        "hang" => std::future::pending().await,
        "disconnect" => {
            Body::from_stream(futures_util::stream::iter([Ok("{"), Err("broken")])).into_response()
        }
        "to" => Redirect::to(uri.query().unwrap()).into_response(),
        "loop" => Redirect::to("/loop").into_response(),
        "page" => Html("<h1>News</h1><p>See <a href='/more'>more</a>.").into_response(),
        "latin" => ([("content-type", "text/plain; charset=ISO-8859-1")], &b"caf\xe9"[..]).into_response(),
        "pdf" => ([("content-type", "application/pdf")], "%PDF").into_response(),
        "huge" => "x".repeat(9 << 20).into_response(),
        "429" => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "7")]).into_response(),
        path => match path.parse::<StatusCode>() {
            Ok(status) => (status, format!("not for {}", get_header("authorization").unwrap_or_default()))
                .into_response(),
            Err(_) => Json(json!([method.as_str(), uri.to_string(), get_header("idempotency-key"), body]))
                .into_response(),
        },
    }
}

#[tokio::test]
async fn arguments_fill_placeholders_and_the_rest_go_into_the_body_or_query() {
    let url = format!("http://{}/orders/{{order}}?shop=1", start_server().await.address);
    let environment = TestEnvironment::new(
        json!({"post": {"http": {"url": url, "method": "post"}}, "get": {"http": {"url": url}}}),
    );
    let arguments = json!({"order": "a/b", "tags": ["x y", 2], "note": null});
    assert_eq!(
        environment.call_tool("post", arguments.clone()).await.unwrap(),
        json!(["POST", "/orders/a%2Fb?shop=1", "key-1", r#"{"tags":["x y",2],"note":null}"#])
    );
    assert_eq!(
        environment.call_tool("get", arguments).await.unwrap(),
        json!(["GET", "/orders/a%2Fb?shop=1&tags=x+y&tags=2", "key-1", ""])
    );
    environment.assert_call_fails("get", json!({"order": 1, "shop": 2}), Permanent, "`shop` is fixed").await;
    environment.assert_call_fails("get", json!({}), Permanent, "\"order\" is a required").await;
    assert!(
        environment.registry.get_tool("get").await.unwrap().is_idempotent
            && !environment.registry.get_tool("post").await.unwrap().is_idempotent
    );
}

#[tokio::test]
async fn each_failure_has_the_expected_kind_and_message() {
    let (server, redirect_target) = (start_server().await, start_server().await);
    // Bound but not listening, so connections are refused and no other process can bind the port.
    let closed_socket = tokio::net::TcpSocket::new_v4().unwrap();
    closed_socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let build_url = |path: &str| format!("http://{}/{path}", server.address);
    for (url, kind, expected_text) in [
        (build_url("404"), Permanent, "HTTP 404 Not Found: not for [redacted Authorization]"),
        (build_url("429"), Transient { retry_after: Some(Duration::from_secs(7)) }, "HTTP 429"),
        (build_url("500"), TRANSIENT, "HTTP 500"),
        (build_url("504"), Permanent, "may have acted"),
        (build_url("524"), Permanent, "may have acted"),
        (build_url("hang"), Unknown, "timed out"),
        (build_url("disconnect"), Unknown, "connection broke"),
        (build_url(&format!("to?http://{}/", redirect_target.address)), Unknown, "redirect"),
        (format!("http://{}/", closed_socket.local_addr().unwrap()), NotSent, "cannot connect"),
    ] {
        let timeout = if url.ends_with("hang") { "50ms" } else { "60s" };
        let http = json!({"url": url, "method": "POST", "headers": {"Authorization": "Bearer sk-shop-1"}});
        TestEnvironment::new(json!({"tool": {"http": http, "timeout": timeout}}))
            .assert_call_fails("tool", json!({}), kind, expected_text)
            .await;
    }
    assert_eq!(redirect_target.request_count.load(SeqCst), 0);
}

#[tokio::test]
async fn only_an_unsent_or_throttled_request_had_no_effect() {
    let url = format!("http://{}/{{path}}", start_server().await.address);
    let environment = TestEnvironment::new(json!({"tool": {"http": {"url": url, "method": "POST"}}}));
    for (path, expected) in [
        ("429", true),
        ("..", true),
        ("404", false),
        ("408", false),
        ("425", false),
        ("503", false),
        ("disconnect", false),
    ] {
        let error = environment.call_tool("tool", json!({"path": path})).await.unwrap_err();
        assert_eq!(error.had_no_effect, expected, "{path}");
    }
}

#[tokio::test]
async fn fetch_reads_an_allowed_page() {
    let server = start_server().await;
    let environment = TestEnvironment::new(json!({"fetch": {"fetch": {"allow": [server.address]}}}));
    let base_url = format!("http://localhost:{}", server.port);
    let build_arguments = |path| json!({"url": format!("{base_url}/{path}")});
    assert_eq!(
        environment.call_tool("fetch", build_arguments("to?/page")).await.unwrap(),
        format!("# News\n\nSee [more]({base_url}/more).")
    );
    assert_eq!(environment.call_tool("fetch", build_arguments("latin")).await.unwrap(), "café");
    for (path, expected_text) in [
        ("404", "HTTP 404"),
        ("pdf", "only text"),
        ("huge", "8 MiB"),
        ("loop", "redirects"),
        ("to?file:///x", "http://"),
    ] {
        environment.assert_call_fails("fetch", build_arguments(path), Permanent, expected_text).await;
    }
}

#[tokio::test]
async fn fetch_rejects_loopback_in_every_notation_and_after_a_redirect() {
    let (allowed_server, private_server) = (start_server().await, start_server().await);
    let default_environment = TestEnvironment::new(json!({}));
    let allowlist_environment =
        TestEnvironment::new(json!({"fetch": {"fetch": {"allow": [allowed_server.address]}}}));
    for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", "user@127.0.0.1"] {
        let url = format!("http://{host}:{}/page", private_server.port);
        default_environment
            .assert_call_fails("fetch", json!({"url": url}), Permanent, "not a public address")
            .await;
        let redirect = format!("http://{}/to?{url}", allowed_server.address);
        allowlist_environment
            .assert_call_fails("fetch", json!({"url": redirect}), Permanent, "not a public address")
            .await;
    }
    assert_eq!(private_server.request_count.load(SeqCst), 0);
}

#[tokio::test]
async fn fetch_ignores_proxy_variables() {
    let (server, proxy, directory) = (start_server().await, start_server().await, TempDir::new().unwrap());
    let tools = json!({"fetch": {"fetch": {"allow": [server.address]}}});
    let mut worker = build_worker_command(
        directory.path(),
        tools,
        "fetch",
        json!({"url": format!("http://{}/page", server.address)}),
    );
    worker
        .env_remove("NO_PROXY")
        .env_remove("no_proxy")
        .env("HTTP_PROXY", format!("http://{}", proxy.address));
    run_worker(&mut worker, directory.path()).await.unwrap();
    assert_eq!((server.request_count.load(SeqCst), proxy.request_count.load(SeqCst)), (1, 0));
}

#[tokio::test]
async fn https_trusts_only_the_system_root_certificates() {
    let directory = TempDir::new().unwrap();
    let script = "exec 2>/dev/null
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE
        exec openssl s_server -accept 127.0.0.1:0 -key key.pem -cert cert.pem -no_dhe -www > port";
    let _server =
        Command::new("sh").args(["-c", script]).current_dir(&directory).kill_on_drop(true).spawn().unwrap();
    let url = wait_for_line(directory.path().join("port")).await.replace("ACCEPT ", "https://");
    let mut worker =
        build_worker_command(directory.path(), json!({"tool": {"http": {"url": url}}}), "tool", json!({}));
    let error = run_worker(worker.env("NO_PROXY", "127.0.0.1"), directory.path()).await.unwrap_err();
    assert!(error.contains("certificate"), "{error}");
    if cfg!(target_os = "linux") {
        let page = run_worker(worker.env("SSL_CERT_FILE", "cert.pem"), directory.path()).await.unwrap();
        assert!(page.as_str().unwrap().contains("s_server"));
    }
}
