//! What the doctor finds, and how to mend it.

use anyhow::Result;
use klamm_client::cluster::Cluster;
use klamm_dlq::Finding;
use serde_json::json;

use crate::term::Out;

/// Prints each result as it comes.
pub struct Report<'a> {
    pub out: &'a mut Out,
    pub faults: usize,
}

impl Report<'_> {
    pub fn ok(&mut self, check: &str, detail: &str) -> Result<()> {
        self.add("ok", check, detail, None)
    }

    pub fn warn(&mut self, check: &str, detail: &str, fix: &str) -> Result<()> {
        self.add("warn", check, detail, Some(fix))
    }

    pub fn fault(&mut self, check: &str, detail: &str, fix: &str) -> Result<()> {
        self.faults += 1;
        self.add("fault", check, detail, Some(fix))
    }

    pub fn finding(&mut self, check: &str, Finding { fatal, problem, fix, .. }: &Finding) -> Result<()> {
        if *fatal { self.fault(check, problem, fix) } else { self.warn(check, problem, fix) }
    }

    fn add(&mut self, status: &str, check: &str, detail: &str, fix: Option<&str>) -> Result<()> {
        if self.out.json {
            self.out.json(&json!({"status": status, "check": check, "detail": detail, "fix": fix}))?;
        } else {
            self.out.line(format_args!("{status:6} {check:15} {detail}"))?;
            fix.iter().try_for_each(|fix| self.out.line(format_args!("{:6} {:15} {fix}", "", "  fix:")))?;
        }
        self.out.flush()
    }
}

pub fn servers(cluster: &Cluster) -> String {
    cluster.settings().bootstrap.join(",")
}

/// The command that allows an operation on a resource of some kind.
pub fn grant(cluster: &Cluster, operation: &str, kind: &str, name: &str) -> String {
    let right = format!("--allow-principal User:NAME --operation {operation} --{kind} {}", quoted(name));
    format!("kafka-acls --bootstrap-server {} --add {right}", servers(cluster))
}

fn quoted(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if is_plain { name.to_owned() } else { format!("'{}'", name.replace('\'', r"'\''")) }
}
