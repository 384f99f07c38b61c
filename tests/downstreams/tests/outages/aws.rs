//! The AWS SDK, with fixed credentials and an endpoint on loopback.

use std::net::SocketAddr;
use std::time::Duration;

use aws_sdk_sqs::config::retry::RetryConfig;
use aws_sdk_sqs::config::timeout::TimeoutConfig;
use aws_sdk_sqs::config::{Credentials, Region};
use aws_sdk_sqs::error::SdkError;
use aws_sdk_sqs::operation::send_message::SendMessageError;
use aws_sdk_sqs::{Client, Config};
use klamm::FailureKind;

use crate::server::{answering, scripted, unused_port};
use crate::{DEADLINE, assert_kind, assert_outage};

async fn send(address: SocketAddr, timeout: Duration) -> SdkError<SendMessageError> {
    let config = Config::builder()
        .endpoint_url(format!("http://{address}"))
        .region(Region::new("eu-west-1"))
        .credentials_provider(Credentials::new("id", "key", None, None, "fixed"))
        .http_client(aws_smithy_http_client::Builder::new().build_http())
        .retry_config(RetryConfig::disabled())
        .timeout_config(TimeoutConfig::builder().operation_timeout(timeout).build());
    Client::from_conf(config.build()).send_message().queue_url("payments").message_body("1").send().await.unwrap_err()
}

async fn refusing(status: u16, code: &str) -> SocketAddr {
    let body = serde_json::json!({ "__type": format!("com.amazonaws.sqs#{code}"), "message": "no" });
    answering(status, "content-type: application/x-amz-json-1.0\r\n", &body.to_string()).await
}

#[tokio::test]
async fn throttling_and_a_service_that_is_down_are_outages() {
    let down = unused_port();
    let mut servers = vec![down.local_addr().unwrap(), scripted(Some(String::new())).await];
    for code in ["RequestThrottled", "ThrottlingException", "ProvisionedThroughputExceededException", "SlowDown"] {
        servers.push(refusing(400, code).await);
    }
    servers.push(refusing(503, "ServiceUnavailable").await);
    for address in servers {
        assert_outage(async || send(address, DEADLINE).await).await;
        assert_outage(async || aws_sdk_sqs::Error::from(send(address, DEADLINE).await)).await;
    }
    let proxy = answering(502, "", "<h1>Bad Gateway</h1>").await;
    assert_outage(async || send(proxy, DEADLINE).await).await;
    let hanging = scripted(None).await;
    assert_outage(async || send(hanging, Duration::from_millis(300)).await).await;
}

#[tokio::test]
async fn a_message_that_the_service_refuses_is_no_outage() {
    let address = refusing(400, "InvalidMessageContents").await;
    assert_kind(FailureKind::Transient, async || send(address, DEADLINE).await).await;
}
