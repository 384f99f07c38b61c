//! Stands in for `locked` in a build without the feature `keystores`.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::parsed::Parsed;

const MISSING: &str =
    "JKS, PKCS12 and encrypted keys need the cargo feature `keystores` of klamm; turn it on, or use plain PEM";

pub(super) fn trusted(_: &[u8], _: Option<&str>) -> Parsed<Vec<CertificateDer<'static>>> {
    Err(MISSING.into())
}

pub(super) fn identity(
    _: &[u8],
    _: Option<&str>,
    _: Option<&str>,
) -> Parsed<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    Err(MISSING.into())
}

pub(super) fn decrypt(_: &str, _: &str) -> Parsed<PrivateKeyDer<'static>> {
    Err(MISSING.into())
}
