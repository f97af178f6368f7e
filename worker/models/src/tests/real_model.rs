//! Tests against a real model in llama.cpp, which implements all three APIs.

use super::*;

#[tokio::test]
#[ignore = "start scripts/local-model, then: cargo test -p hopwise-models real -- --ignored --nocapture"]
async fn every_api_completes_a_tool_loop_with_a_real_model() {
    let url = std::env::var("HOPWISE_MODEL_URL").unwrap_or(crate::environment::LOCAL_BASE_URL.into());
    for api in APIS {
        let model =
            create_model(api, &url, json!({"params": {"temperature": 0}, "max_output_tokens": 80})).unwrap();
        let request_turn = async |messages: &[Message], max_output_tokens| {
            let system_prompt = "You are a helpful assistant.";
            let request = Request {
                system_prompt,
                tools: &create_weather_tools(),
                messages,
                max_output_tokens,
                ..Request::default()
            };
            let (turn, upper_bound) = (
                model.call(&request, |_| {}).await.unwrap(),
                model.estimate_input_tokens(&request).upper_bound,
            );
            println!(
                "{api:?}: {:?} {:?} {:?} {:?}, upper bound {upper_bound}",
                turn.stop_reason, turn.text, turn.tool_calls, turn.usage
            );
            assert!(turn.usage.unwrap().input_tokens <= upper_bound);
            turn
        };
        let mut messages = vec![Message::User("What is the temperature in Oslo now?".into())];
        let turn = request_turn(&messages, None).await;
        assert!(turn.tool_calls[0].name == "weather.now" && turn.tool_calls[0].arguments.contains("Oslo"));

        messages.extend(pair_with_results(turn, r#"{"city": "Oslo", "temperature": 17, "unit": "celsius"}"#));
        let turn = request_turn(&messages, None).await;
        assert!(turn.stop_reason == StopReason::Completed && turn.text.contains("17"));
        assert_eq!(request_turn(&messages, Some(2)).await.stop_reason, StopReason::Truncated);
    }
}
