//! The dashboard's HTTP API and its browser interface.

mod api;
mod in_chromium;

use std::net::SocketAddr;

use hopwise_tests::{ProcessBuilder, prelude::*};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const TOKEN: &str = "a-token-for-the-tests";

const ASK_WORKFLOW: &str = "
    name: ask
    steps: { wait: { ask: { question: 'Go on?' } } }";

const PAY_WORKFLOW: &str = "name: pay\nsteps: { pay: { tool: pay, output: { type: integer } } }";

struct Dashboard {
    address: SocketAddr,
    /// The printed URL, including any token.
    url: String,
}

impl Dashboard {
    fn prepare_process(environment: &TestEnvironment) -> ProcessBuilder {
        environment.prepare_cli(["ui", "--listen", "127.0.0.1:0"])
    }

    async fn start(builder: ProcessBuilder) -> Result<Self> {
        let line = builder.spawn()?.wait_for_line("http://").await?;
        let (_, after_scheme) = line.split_once("http://").context("the line has no URL")?;
        let address = after_scheme.split('/').next().unwrap_or_default().parse()?;
        Ok(Self { address, url: format!("http://{after_scheme}") })
    }

    fn get_token(&self) -> Option<&str> {
        self.url.split_once("/#token=").map(|(_, token)| token)
    }

    fn format_authorization(&self) -> String {
        format!("Authorization: Bearer {}", self.get_token().unwrap_or_default())
    }

    /// Sends a request with exactly `headers`, and returns the raw response.
    async fn send_request(&self, request: &str, headers: &[&str], body: &str) -> Result<String> {
        let (headers, length) = (headers.join("\r\n"), body.len());
        let request = format!("{request} HTTP/1.0\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}");
        let (mut stream, mut response) = (TcpStream::connect(self.address).await?, String::new());
        stream.write_all(request.as_bytes()).await?;
        await_with_timeout("the response", stream.read_to_string(&mut response)).await??;
        Ok(response)
    }
}
