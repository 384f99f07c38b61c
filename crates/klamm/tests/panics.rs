//! What a panic prints. The pipelines run in a child process, whose standard error the test reads.

use std::process::Command;

use klamm::prelude::*;
use klamm::testing::{Driver, Outcome};

const CHILD: &str = "KLAMM_PANICS_CHILD";

#[tokio::test(start_paused = true)]
async fn a_panic_prints_no_redacted_record_and_no_secret_of_a_url() {
    if std::env::var_os(CHILD).is_none() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.arg("--nocapture").env(CHILD, "1").output().unwrap();
        let printed = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && !printed.contains("SECRET"), "{printed}");
        for text in ["left out by redact_errors", "bad: http://bank/?***", "bad: nothing to hide", "not a pipeline's"] {
            assert!(printed.contains(text), "no {text} in {printed}");
        }
        return;
    }
    for (redacts, payload) in [(true, "card SECRET"), (false, "http://bank/?key=SECRET"), (false, "nothing to hide")] {
        let pipeline = Pipeline::group("g").consume("t", text()).for_each(async |text| panic!("bad: {}", *text));
        let driver = Driver::new(pipeline.redact_errors(redacts)).send(Record::new(payload));
        let outcomes = driver.expect_panics().run().await.unwrap().outcomes;
        assert!(
            matches!(&outcomes[0], Outcome::DeadLettered { reason: "panic", error, .. } if !error.contains("SECRET"))
        );
    }
    std::panic::catch_unwind(|| panic!("not a pipeline's")).unwrap_err();
}
