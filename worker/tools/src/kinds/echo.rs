//! The built-in `echo` tool.

use std::future::ready;

use crate::error::CallError;
use crate::kind::{BoxFuture, Call, ToolDefinition, ToolKind};

#[derive(Debug)]
pub(super) struct EchoKind;

impl ToolKind for EchoKind {
    fn list_static_tools(&self) -> Option<Vec<ToolDefinition>> {
        let description = "Returns its arguments.".into();
        Some(vec![ToolDefinition { member_name: None, description, parameters: None, is_idempotent: true }])
    }

    fn call<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<String, CallError>> {
        Box::pin(ready(Ok(call.arguments_json.into())))
    }

    fn is_passthrough(&self) -> bool {
        true
    }
}
