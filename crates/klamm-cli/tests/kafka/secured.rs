//! A broker of its own, which asks for tokens, enforces ACLs and forgets commits after a minute.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use klamm_dlq::Mode;
use serde_json::json;
use support::{Broker, Kafka, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::common::{Desk, column};
use crate::tools::apply;

const SASL: &str = "127.0.0.1:25093";

#[tokio::test]
async fn tokens_acls_and_expiring_commits() {
    let login = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"b\";";
    let properties = [
        &format!("listeners+=SASL_PLAINTEXT://{SASL}"),
        "listener.name.sasl_plaintext.sasl.enabled.mechanisms=OAUTHBEARER",
        &format!("listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config={login}"),
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS;User:admin",
        "offsets.retention.minutes=1",
        "offsets.retention.check.interval.ms=1000",
    ];
    let broker = Broker::start(25092, 1, &properties).await;
    let kafka = Kafka::at(broker.bootstrap()).await;
    tokio::join!(
        progress_outlives_every_commit(&kafka),
        a_token_command_logs_in(&kafka),
        a_java_file_for_msk_sends_a_signed_url(&kafka),
        the_acls_that_doctor_asks_for_suffice(&kafka),
    );
}

/// A DLQ of ten letters, reached through the SASL listener. The file `token` has an unsigned token for `user`.
async fn login(kafka: &Kafka, user: &str) -> Desk {
    let mut desk = Desk::on(kafka, 1, Mode::Replayable).await;
    desk.fill(0..10).await;
    desk.shell.set("KAFKA_BOOTSTRAP_SERVERS", SASL);
    desk.shell.set("KAFKA_SECURITY_PROTOCOL", "SASL_PLAINTEXT");
    let now = jiff::Timestamp::now().as_second();
    let parts = [json!({"alg": "none"}), json!({"sub": user, "iat": now - 60, "exp": now + 3600})];
    let [header, claims] = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    std::fs::write(desk.shell.file("token"), format!("{header}.{claims}.\n")).unwrap();
    desk
}

async fn a_token_command_logs_in(kafka: &Kafka) {
    let desk = login(kafka, "admin").await;
    desk.klamm("redrive --yes --token-command 'cat token'").await.says(0, &["Redrove 10 letters"]);
    desk.klamm("list --token-command 'echo sealed >&2; exit 7'").await.says(1, &["sealed", "--token-command", "7"]);
    desk.klamm("list --token-command 'echo two words'").await.says(1, &["the token and nothing else"]);
    let refused =
        desk.shell.run("klamm doctor --token-command 'echo s3cr3t'").await.says(4, &["fault  authentication"]);
    assert!(!refused.out.contains("s3cr3t") && !refused.err.contains("s3cr3t"), "{refused:?}");
}

/// Only Amazon can accept the token, so this reads it on its way to a broker that refuses it.
async fn a_java_file_for_msk_sends_a_signed_url(kafka: &Kafka) {
    let mut desk = login(kafka, "admin").await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let file = "sasl.mechanism=AWS_MSK_IAM\n\
                sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;\n\
                sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler\n";
    std::fs::write(desk.shell.file("client.properties"), file).unwrap();
    for (name, value) in [
        ("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"),
        ("AWS_SECRET_ACCESS_KEY", "s3cr3t"),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ] {
        desk.shell.set(name, value);
    }
    let line = format!("klamm dlq topics --config client.properties -b {}", listener.local_addr().unwrap());
    let overhear = async {
        let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
        let (mut from_broker, mut to_broker) = TcpStream::connect(SASL).await.unwrap().into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_broker, &mut to_client).await });
        let mut heard = Vec::new();
        while let Ok(length) = from_client.read_u32().await {
            let mut frame = vec![0; length as usize];
            from_client.read_exact(&mut frame).await.unwrap();
            let _ = to_broker.write_all(&[&length.to_be_bytes()[..], &frame].concat()).await;
            heard.extend(frame);
        }
        String::from_utf8_lossy(&heard).into_owned()
    };
    let (ran, heard) = tokio::join!(desk.shell.run(&line), overhear);
    assert!(!ran.says(1, &["IAM"]).err.contains("s3cr3t"));
    let token = heard.split_once("auth=Bearer ").unwrap().1.split('\x01').next().unwrap();
    let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
    assert!(
        url.starts_with("https://kafka.eu-west-1.amazonaws.com/?Action=") && url.contains("Credential=AKIDEXAMPLE"),
        "{url}"
    );
}

async fn the_acls_that_doctor_asks_for_suffice(kafka: &Kafka) {
    let desk = login(kafka, "limited").await;
    let denied = async || {
        let mut lines = desk.shell.run("klamm doctor $IT --json --token-command 'cat token'").await.values();
        lines.retain(|line| line["check"] == "acls" && line["status"] != "ok");
        lines
    };
    desk.klamm("list --token-command 'cat token'").await.says(1, &[&desk.dlq, "ACL"]);
    let lines = denied().await;
    let statuses = ["fault", "fault", "fault", "warn", "fault", "fault", "warn", "warn", "warn"];
    assert_eq!(column(&lines, "status"), statuses, "{lines:?}");
    // Starting a JVM for each would be slow, so the grants of one operation are joined.
    for operation in ["--operation Read", "--operation Write", "--operation Delete"] {
        let grants: Vec<_> = lines.iter().filter_map(|line| line["fix"].as_str()?.split_once(operation)).collect();
        let resources: String = grants.iter().map(|(_, resource)| *resource).collect();
        let start = grants[0].0.replace(SASL, kafka.direct()).replace("NAME", "limited");
        apply(&format!("{start}{operation}{resources}")).await;
    }
    eventually("the grants", async || denied().await.is_empty()).await;
    desk.klamm("redrive --yes --token-command 'cat token'").await.says(0, &["Redrove 10 letters"]);
}

async fn progress_outlives_every_commit(kafka: &Kafka) {
    let desk = Desk::on(kafka, 1, Mode::Replayable).await;
    desk.fill(0..10).await;
    let pipeline = desk.start().await;
    desk.klamm("redrive --yes --wait").await.says(0, &["10 recovered"]);
    pipeline.shutdown().await.unwrap();

    let commits = [(desk.group.clone(), &desk.retry), (format!("{}.redrive", desk.dlq), &desk.dlq)];
    for (group, topic) in &commits {
        let expired = async {
            while kafka.committed(group, topic, 0).await.is_some() {
                sleep(Duration::from_millis(500)).await;
            }
        };
        timeout(Duration::from_secs(300), expired).await.expect("the commit expires");
    }
    desk.klamm("redrive --yes").await.says(0, &["Nothing to redrive"]);
    desk.fill(10..11).await;
    desk.start().await;
    desk.klamm("redrive --yes --wait").await.says(0, &["Redrove 1 letter", "1 recovered"]);
    assert_eq!(desk.calls.tried(0), Vec::from_iter(0..11), "no copy is handled twice");
}
