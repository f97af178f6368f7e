//! Numbers keep their precision throughout a run.

use hopwise_tests::prelude::*;

const INTEGER_128_BIT: &str = "12345678901234567890123456";
const INTEGER_OVER_128_BITS: &str = "12345678901234567890123456789012345678901234567890";
const LONG_DECIMAL: &str = "0.12345678901234567890";

#[tokio::test]
async fn large_numbers_keep_their_precision_from_every_source_to_the_output() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let numbers = format!("[{INTEGER_128_BIT},{INTEGER_OVER_128_BITS},{LONG_DECIMAL}]");
    let lookup =
        environment.mock_tool("lookup").set_default_reply(tool::reply_json(serde_json::from_str(&numbers)?));
    environment.start_worker().await?;
    let workflow = "
        name: exact
        input: { properties: { supplied: { items: { type: number } }, defaulted: { default: NUMBERS } } }
        steps:
          literal: { value: NUMBERS }
          fetched: { tool: lookup, with: { ids: '{{ input.supplied }}' }, output: { uniqueItems: true } }
          each: { for_each: steps.fetched, value: '{{ item }}' }
        output:
          values: ['{{ input.supplied }}', '{{ input.defaulted }}', '{{ steps.literal }}', '{{ steps.each }}']
          texts: ['[{{ input.supplied[0] }},{{ input.supplied[1] }},{{ input.supplied[2] }}]', '{{ steps.each | tojson }}']";
    let input = json!({"supplied": serde_json::from_str::<Value>(&numbers)?});
    let output = environment
        .deploy_and_submit(&workflow.replace("NUMBERS", &numbers), input)
        .await?
        .wait_for_output()
        .await?;

    assert_eq!(output["values"].to_string(), format!("[{numbers},{numbers},{numbers},{numbers}]"));
    assert_eq!(output["texts"], json!([numbers, numbers]));
    assert_eq!(lookup.list_calls()[0].arguments["ids"].to_string(), numbers);
    Ok(())
}
