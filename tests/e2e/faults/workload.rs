//! The fault suite's runs. Each pays for one order exactly once, through a tool step or an agent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hopwise_tests::prelude::*;

pub const WORKFLOW: &str = "
    name: order
    limits: { tokens: 1000000 }
    agents:
      supervisor: { instructions: SUPERVISOR, delegates: [clerk] }
      clerk: { instructions: CLERK, tools: [pay] }
    steps:
      quote: { tool: quote, with: { n: '{{ input.n }}' } }
      direct: { when: not input.by_agent, tool: pay, with: '{{ steps.quote }}' }
      agent: { when: input.by_agent, agent: supervisor, prompt: '{{ steps.quote | tojson }}' }
    output: '{{ steps.direct or steps.agent }}'";

const AGENT_ORDER_PERIOD: usize = 10;
const DUPLICATE_SUBMISSION_PERIOD: usize = 25;

const LATENCY: Duration = Duration::from_millis(20);

/// Some payments stay open long enough to overlap a fault.
const SLOW_PAYMENT_PERIOD: usize = 3;
const SLOW_LATENCY: Duration = Duration::from_millis(300);

#[derive(Clone, Debug)]
pub struct Payment {
    pub amount: Value,
    /// Random, so an output can contain it only if it came from the tool's reply.
    pub receipt: String,
}

/// The call log of the non-idempotent tool `pay`, by order number.
#[derive(Clone, Default)]
pub struct Workload(Arc<Mutex<HashMap<usize, Vec<Payment>>>>);

pub fn format_run_id(order_number: usize) -> String {
    format!("order-{order_number}")
}

pub fn parse_order_number(id: &str) -> Result<usize> {
    Ok(id.strip_prefix("order-").with_context(|| format!("unexpected run id {id}"))?.parse()?)
}

pub fn compute_price(order_number: usize) -> usize {
    7 * order_number + 3
}

impl Workload {
    pub fn install(environment: &TestEnvironment) -> Self {
        let get_order_number =
            |call: &tool::Call| call.arguments["n"].as_u64().expect("`n` is an order number") as usize;
        environment.mock_tool("quote").idempotent().set_responder(move |call| {
            tool::reply_json(
                json!({"n": get_order_number(call), "amount": compute_price(get_order_number(call))}),
            )
            .with_delay(LATENCY)
        });
        let workload = Self::default();
        let payment_log = workload.clone();
        environment.mock_tool("pay").with_option("timeout", "3s").set_responder(move |call| {
            let receipt = format!("receipt-{:016x}", fastrand::u64(..));
            let payment = Payment { amount: call.arguments["amount"].clone(), receipt: receipt.clone() };
            payment_log.0.lock().unwrap().entry(get_order_number(call)).or_default().push(payment);
            tool::reply_json(json!(receipt)).with_delay(
                if get_order_number(call).is_multiple_of(SLOW_PAYMENT_PERIOD) {
                    SLOW_LATENCY
                } else {
                    LATENCY
                },
            )
        });

        let reply_with_receipt = |request: &model::Request| {
            let last_text = request.get_last_text();
            reply_text(
                last_text.split(['\n', '"']).find(|word| word.starts_with("receipt-")).unwrap_or(&last_text),
            )
        };
        environment.mock_agent("SUPERVISOR").set_responder(move |request| match request.get_turn_index() {
            0 => call_tool("delegate_to_clerk", json!({"task": request.get_prompt()})),
            _ => reply_with_receipt(request),
        });
        environment.mock_agent("CLERK").set_responder(move |request| match request.get_turn_index() {
            0 => model::call_tool_raw("pay", &request.get_prompt()).with_delay(LATENCY),
            _ => reply_with_receipt(request),
        });
        workload
    }

    pub async fn submit_order(&self, environment: &TestEnvironment, order_number: usize) -> Result<()> {
        let build_input = |order_number: usize| json!({"n": order_number, "by_agent": order_number.is_multiple_of(AGENT_ORDER_PERIOD)});
        environment
            .publish_submission(
                "order",
                Some(&format_run_id(order_number)),
                build_input(order_number).to_string(),
            )
            .await?;
        if order_number.is_multiple_of(DUPLICATE_SUBMISSION_PERIOD) {
            environment
                .submit_with_id("order", &format_run_id(order_number / 2), build_input(order_number / 2))
                .await?;
        }
        Ok(())
    }

    pub fn count_paid_orders(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn list_payments(&self, order_number: usize) -> Vec<Payment> {
        self.0.lock().unwrap().get(&order_number).cloned().unwrap_or_default()
    }
}
