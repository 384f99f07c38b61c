//! The broker that a request came to.

use crate::broker::Brokers;

/// One broker of the cluster.
pub(in crate::broker) struct Node<'a> {
    pub(in crate::broker) id: i32,
    pub(in crate::broker) brokers: &'a Brokers,
}
