//! The alert rules and the dashboard, judged by Prometheus and promtool.

use std::path::Path;
use std::process::Stdio;

use klamm::HoldReason;
use klamm::prelude::*;
use serde_json::Value;
use support::{Job, Kafka, Scraper, eventually, http_get, stdout, unique};
use tokio::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PROMETHEUS: &str = "127.0.0.1:26790";

fn read(file: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(file)).unwrap()
}

/// The series that an expression gives now.
async fn query(expression: &str) -> Vec<Value> {
    let url = reqwest::Url::parse_with_params(&format!("http://{PROMETHEUS}/api/v1/query"), [("query", expression)]);
    let (code, body) = http_get(url.unwrap().as_str()).await.unwrap();
    assert_eq!(code, 200, "{expression}: {body}");
    serde_json::from_str::<Value>(&body).unwrap()["data"]["result"].as_array().unwrap().clone()
}

#[tokio::test]
async fn each_alert_fires_when_it_should_and_links_to_its_runbook_section() {
    let cases = "tests/kafka/prometheus/alerts.yml";
    stdout(Command::new("promtool").args(["test", "rules", cases]).current_dir(ROOT)).await;

    let (rules, cases, runbook) = (read("docs/alerts.yml"), read(cases), read("docs/runbook.md"));
    let after = |prefix| rules.lines().filter_map(|line| line.trim().strip_prefix(prefix)).collect::<Vec<_>>();
    let (alerts, links) = (after("- alert: "), after("runbook_url: runbook.md#"));
    assert!(alerts.len() >= 5 && alerts.len() == links.len(), "{alerts:?} {links:?}");
    let sections = runbook.lines().filter_map(|line| line.strip_prefix("## "));
    let anchors: Vec<_> = sections.map(|title| title.to_lowercase().replace(' ', "-")).collect();
    for (alert, link) in alerts.into_iter().zip(links) {
        assert!(cases.contains(alert), "{alert} has no test");
        assert!(anchors.iter().any(|anchor| anchor == link), "the runbook has no section {link}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn prometheus_scrapes_a_bad_deploy_raises_the_alert_and_answers_every_dashboard_query() {
    let kafka = Kafka::real().await;
    let job = Job::on(&kafka, &kafka.topic("payments", 2).await, &unique("group"));
    job.send((0..500).map(|_| job.garbage())).await;
    job.send_good(1, 0..5).await;
    let flow = job.flow().dedup("seen", std::time::Duration::from_secs(60), |payment| payment.id.clone());
    let (handle, scraper) =
        Scraper::spawn(&job, flow.for_each(async |_| Err(Failure::overloaded("busy"))).keep_key_order()).await;
    job.wait_held(&handle, 1, HoldReason::Overload).await;
    scraper.wait_for("klamm_dead_letters_pending", &[], 500.0).await;

    let producer = klamm::Producer::connect(job.config()).await.unwrap();
    producer.flush().await.unwrap();

    let scratch = tempfile::tempdir().unwrap();
    let (_, exposition) = scraper.get("/metrics").await;
    std::fs::write(scratch.path().join("metrics"), &exposition).unwrap();
    stdout(Command::new("sh").args(["-c", "promtool check metrics <metrics"]).current_dir(&scratch)).await;
    let manual = read("docs/observability.md");
    for name in exposition.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "docs/observability.md does not list {name}");
    }

    // JSON is YAML too.
    let settings = serde_json::json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": [Path::new(ROOT).join("docs/alerts.yml")],
        "scrape_configs": [{ "job_name": "klamm", "static_configs": [{ "targets": [handle.metrics_address()] }] }],
    });
    std::fs::write(scratch.path().join("prometheus.yml"), settings.to_string()).unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", PROMETHEUS]);
    let mut prometheus = command.current_dir(&scratch).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let ready = format!("http://{PROMETHEUS}/-/ready");
    eventually("Prometheus", async || http_get(&ready).await.is_ok_and(|(code, _)| code == 200)).await;

    // Every letter was written before the first scrape.
    let burst = r#"ALERTS{alertname="KlammDeadLetterBurst", alertstate="firing"}"#;
    eventually("the alert", async || !query(burst).await.is_empty()).await;
    assert_eq!(query(burst).await[0]["metric"]["group"], *job.group);

    job.send([job.garbage()]).await;
    let dashboard: Value = serde_json::from_str(&read("docs/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let expressions: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert!(!expressions.is_empty());
    for expression in expressions {
        let expression = expression.replace("$group", &job.group).replace("$__rate_interval", "5m");
        eventually(&expression, async || !query(&expression).await.is_empty()).await;
    }
    prometheus.kill().await.unwrap();
    handle.shutdown().await.unwrap();
}
