//! tonic.

use std::net::SocketAddr;
use std::time::Duration;

use klamm::FailureKind;
use tonic::transport::{Endpoint, Server};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::server::{scripted, unused_port};
use crate::{DEADLINE, assert_kind, assert_outage};

fn endpoint(address: SocketAddr) -> Endpoint {
    Endpoint::from_shared(format!("http://{address}")).unwrap()
}

async fn call(address: SocketAddr, timeout: Duration) -> Status {
    let channel = endpoint(address).timeout(timeout).connect_lazy();
    HealthClient::new(channel).check(HealthCheckRequest::default()).await.unwrap_err()
}

fn refusing(code: Code, message: &'static str) -> SocketAddr {
    let incoming = tonic::transport::server::TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = incoming.local_addr().unwrap();
    let health = HealthService::from_health_reporter(HealthReporter::new());
    let service = HealthServer::with_interceptor(health, move |_| Err(Status::new(code, message)));
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    address
}

#[tokio::test]
async fn a_server_that_is_down_cuts_the_connection_or_hangs_is_an_outage() {
    let down = unused_port();
    let down = down.local_addr().unwrap();
    assert_outage(async || endpoint(down).connect().await.unwrap_err()).await;
    for address in [down, scripted(Some(String::new())).await] {
        assert_outage(async || call(address, DEADLINE).await).await;
    }
    let hanging = scripted(None).await;
    assert_outage(async || call(hanging, Duration::from_millis(300)).await).await;
}

#[tokio::test]
async fn a_status_is_overload_unless_a_record_can_cause_it() {
    for code in [Code::Unavailable, Code::ResourceExhausted, Code::DeadlineExceeded, Code::Unauthenticated] {
        let address = refusing(code, "not now");
        assert_outage(async || call(address, DEADLINE).await).await;
    }
    let too_large = refusing(Code::ResourceExhausted, "grpc: received message larger than max (5000000 vs. 4194304)");
    for address in
        [too_large, refusing(Code::InvalidArgument, "Status { code: Unavailable }"), refusing(Code::Internal, "")]
    {
        assert_kind(FailureKind::Transient, async || call(address, DEADLINE).await).await;
    }
}
