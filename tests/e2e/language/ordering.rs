//! Static checks of comparisons between types.

use hopwise_tests::prelude::*;

#[tokio::test]
async fn check_rejects_a_string_compared_with_a_number_and_accepts_a_conversion() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let build_workflow = |condition: &str| {
        format!(
            "
            name: approve
            input: {{ properties: {{ price: {{ type: string }}, limit: {{ type: [number, 'null'] }} }} }}
            steps: {{ large: {{ value: '{{{{ {condition} }}}}' }} }}"
        )
    };
    let file = environment.write_file("workflow.yaml", build_workflow("input.price > 10000"))?;
    for command in ["check", "deploy"] {
        let output = environment.prepare_cli([command]).args([&file]).output().await?;
        assert_ne!(output.exit_code, 0, "{command}");
        assert_contains!(output.stdout + &output.stderr, "cannot order text against a number", "| float");
    }

    let corrected = build_workflow("input.limit is not null and input.price | float > input.limit");
    environment.write_file("workflow.yaml", &corrected)?;
    environment.prepare_cli(["deploy"]).args([&file]).run_successfully().await?;
    for (limit, expected) in [(json!(null), false), (json!(10000), false), (json!(4), true)] {
        let run = environment.submit_run("approve", json!({"price": "5.00", "limit": limit})).await?;
        assert_eq!(run.wait_for_output().await?, expected);
    }
    Ok(())
}
