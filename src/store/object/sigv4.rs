//! AWS's signature, version 4, in a request's headers.
//!
//! `reqsign`'s own signer dates a signature by this machine's clock. This is made of its parts, and takes the time.

use reqsign_aws_core::Credential;
use reqsign_aws_core::signing::{canonical_request_string, canonicalize_headers, canonicalize_query};
use reqsign_core::hash::{hex_hmac_sha256, hex_sha256, hmac_sha256};
use reqsign_core::time::Timestamp;
use reqsign_core::{Result, SigningRequest};

use super::crypto::Ring;
use crate::store::net::http::{HeaderValue, Parts};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// Signs the method, the URL and every header, and not the body.
pub fn sign(head: &mut Parts, keys: &Credential, region: &str, is_express: bool, now: Timestamp) -> Result<()> {
    let mut request = SigningRequest::build(head)?;
    let mut session_token = keys.session_token.clone().filter(|token| !token.is_empty());
    if let Some(token) = session_token.take_if(|_| is_express) {
        request.headers.insert("x-amz-s3session-token", HeaderValue::from_str(&token)?);
    }
    canonicalize_headers(&mut request, &Credential { session_token, ..keys.clone() }, None, now)?;
    let canonical = canonical_request_string(&request, &canonicalize_query(&request, &[]))?;

    let scope = [&*now.format_date(), region, if is_express { "s3express" } else { "s3" }, "aws4_request"];
    let mut key = format!("AWS4{}", keys.secret_access_key).into_bytes();
    for part in scope {
        key = hmac_sha256(&Ring, &key, part.as_bytes())?.into();
    }
    let (scope, digest) = (scope.join("/"), hex_sha256(&Ring, canonical.as_bytes())?);
    let message = format!("{ALGORITHM}\n{}\n{scope}\n{digest}", now.format_iso8601());

    let authorization = format!(
        "{ALGORITHM} Credential={}/{scope}, SignedHeaders={}, Signature={}",
        keys.access_key_id,
        request.header_name_to_vec_sorted().join(";"),
        hex_hmac_sha256(&Ring, &key, message.as_bytes())?
    );
    request.headers.insert("authorization", HeaderValue::from_str(&authorization)?);
    request.apply(head)
}
