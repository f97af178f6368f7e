//! One implementation of [`Provider`] for each [`Api`].

mod anthropic;
mod chat;
mod openai;
mod responses;

use crate::api::Api;
use crate::provider::Provider;

pub(crate) fn get_provider(api: Api) -> &'static dyn Provider {
    match api {
        Api::OpenaiChat => &chat::ChatProvider,
        Api::Openai => &responses::ResponsesProvider,
        Api::Anthropic => &anthropic::AnthropicProvider,
    }
}
