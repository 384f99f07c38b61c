//! A user who may do only what docs/security.md lists.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, DescribeAclsRequest};
use support::{eventually, within};

use crate::secured::{PASSWORD, Secured, names};

// Kafka's numbers for resources, patterns, operations and permissions.
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const TRANSACTIONAL_ID: i8 = 5;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const READ: i8 = 3;
const WRITE: i8 = 4;
const CREATE: i8 = 5;
const ALLOW: i8 = 3;

/// Returns once the broker enforces the ACL.
async fn grant(secured: &Secured, (resource, pattern, name): (i8, i8, &str), operation: i8) {
    let acl = AclCreation::default()
        .with_resource_type(resource)
        .with_resource_pattern_type(pattern)
        .with_resource_name(name.to_owned().into())
        .with_principal("User:bob".into())
        .with_host("*".into())
        .with_operation(operation)
        .with_permission_type(ALLOW);
    let connection = secured.kafka.client().any().await.unwrap();
    let answer = connection.send(&CreateAclsRequest::default().with_creations(vec![acl])).await.unwrap();
    assert_eq!(answer.results[0].error_code, 0);
    let find = DescribeAclsRequest::default()
        .with_resource_type_filter(resource)
        .with_pattern_type_filter(pattern)
        .with_resource_name_filter(Some(name.to_owned().into()))
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(operation)
        .with_permission_type(ALLOW);
    eventually("the ACL", async || !connection.send(&find).await.unwrap().resources.is_empty()).await;
}

pub async fn each_missing_acl_is_named_and_the_documented_ones_suffice(secured: &Secured) {
    let bob = secured.login("PLAIN", "bob", PASSWORD);
    // A fresh topic and group for each, with all but one of the ACLs; the last time with all.
    for missing in 0..=5 {
        let job = secured.job().await;
        let prefix = format!("{}.{}.", job.topic, job.group);
        let (source, ours, group) =
            ((TOPIC, LITERAL, &*job.topic), (TOPIC, PREFIXED, &*prefix), (GROUP, LITERAL, &*job.group));
        let needed = [(source, READ), (group, READ), (ours, CREATE), (ours, READ), (ours, WRITE)];
        for (_, (resource, operation)) in needed.into_iter().enumerate().filter(|(index, _)| *index != missing) {
            grant(secured, resource, operation).await;
        }
        job.send([job.good(0), job.garbage(), job.good(2)]).await;
        let started = within("the start", job.pipeline(|_| Ok(())).spawn(bob.clone())).await;
        match needed.get(missing) {
            Some(((_, _, name), _)) => names(started.expect_err("a refusal"), &[name, "ACL"]),
            None => {
                job.wait_committed(0, 3).await;
                started.unwrap().shutdown().await.unwrap();
                assert_eq!(job.reasons().await, [(1, "undecodable".into())]);

                let once = || within("the start", job.pipeline(|_| Ok(())).exactly_once().spawn(bob.clone()));
                let ids = format!("{}-", job.group);
                names(once().await.expect_err("a refusal"), &[&ids, "ACL"]);
                grant(secured, (TRANSACTIONAL_ID, PREFIXED, &ids), WRITE).await;
                job.send([job.garbage()]).await;
                let started = once().await.unwrap();
                job.wait_committed(0, 4).await;
                started.shutdown().await.unwrap();
            }
        }
    }
}
