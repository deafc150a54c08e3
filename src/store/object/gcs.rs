//! `gs://`: Google Cloud Storage, by its XML API.

use std::io;

use reqsign_core::{Context, Env, ProvideCredential};
use reqsign_google::{DefaultCredentialProvider, ServiceAccountTokenCredentialProvider, Token};
use url::Url;

use super::bucket::{self, Place};
use super::credentials::{Chain, Credentials};
use super::dialect::{
    Dialect, Service, is_bucket_name, join, parse_endpoint, parse_prefix, set_header, shown_endpoint,
};
use super::request::Request;
use super::runner::Variables;
use crate::error::{Error, Result};
use crate::settings::{parse_flag, text_variable};
use crate::store::StoreOptions;
use crate::store::address::Address;
use crate::store::backend::Opened;
use crate::store::net::http::{HeaderMap, Parts};
use crate::store::net::{Policy, Timer};

struct Gcs {
    base: Url,
    credentials: Option<Credentials<Google>>,
}

struct Google;

impl Chain for Google {
    type Credential = Token;
    const ADVICE: &str = "set GOOGLE_APPLICATION_CREDENTIALS, run gcloud auth application-default login, or give the machine a service account";

    async fn find(&self, context: &Context) -> reqsign_core::Result<Option<Token>> {
        let mut found = DefaultCredentialProvider::new().provide_credential(context).await?;
        if let Some(account) = found.as_mut().and_then(|found| found.service_account.take()) {
            found = ServiceAccountTokenCredentialProvider::new(account).provide_credential(context).await?;
        }
        Ok(found.and_then(|found| found.token))
    }

    /// GKE sets no variable, so this asks the firmware, as Google's own libraries do.
    fn has_broker(variables: &Variables) -> bool {
        let is_google =
            || std::fs::read("/sys/class/dmi/id/product_name").is_ok_and(|name| name.starts_with(b"Google"));
        let is_refused = variables.var("NO_GCE_CHECK").is_some_and(|value| parse_flag(&value) == Some(true));
        !is_refused && (variables.var("GCE_METADATA_HOST").is_some() || is_google())
    }

    fn secret(token: &Token) -> String {
        token.access_token.clone()
    }

    fn prepare(&self, variables: &mut Variables) {
        // The library times such a program with Tokio, and panics without it.
        variables.0.remove("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES");
    }
}

pub fn open(mut address: Address, _: &StoreOptions) -> Result<Opened> {
    if address.login.is_some() || !is_bucket_name(&address.host) {
        return Err(Error::invalid("location has no valid bucket, as in gs://bucket/prefix"));
    }
    let (policy, given, authorities) = (Policy::take_from(&mut address)?, address.take("endpoint"), address.take("ca"));
    let emulator = text_variable(&["STORAGE_EMULATOR_HOST"]).filter(|_| given.is_none());
    let emulator = emulator.map(|host| if host.contains("://") { host } else { format!("http://{host}") });
    let is_anonymous = address.take_flag("anonymous")?.unwrap_or(emulator.is_some());
    address.check_rest("endpoint, anonymous, timeout, lease, compress and ca")?;
    let endpoint = given.or(emulator).as_deref().map(parse_endpoint).transpose()?;
    let (prefix, variables) = (parse_prefix(&address.path)?, Variables::read());
    let name = format!("gs://{}/{prefix}{}", address.host, shown_endpoint(endpoint.as_ref()));
    let base = join(endpoint.map_or_else(|| parse_endpoint("https://storage.googleapis.com"), Ok)?, &address.host);
    let credentials = (!is_anonymous).then(|| Credentials::new(Google, variables.clone(), authorities.clone()));
    Ok(bucket::open(Place { name, prefix, authorities, policy }, Gcs { base, credentials }, (variables, is_anonymous)))
}

impl Dialect for Gcs {
    fn service(&self) -> Service {
        Service::Google
    }

    fn base(&self) -> Url {
        self.base.clone()
    }

    fn sign(&self, head: &mut Parts, _: &Request<'_>, timer: &Timer<'_>) -> io::Result<()> {
        let token = self.credentials.as_ref().map(|credentials| credentials.get(timer)).transpose()?.flatten();
        token.map_or(Ok(()), |token| set_header(head, "authorization", &format!("Bearer {}", token.access_token)))
    }

    fn recover(&self, status: u16, _: &HeaderMap, timer: &Timer<'_>) -> bool {
        // A 403 to a token is about the account's permissions, which a new token would not change.
        let is_cure =
            |credentials: &Credentials<_>| status == 401 || status == 403 && credentials.require(timer).is_err();
        self.credentials.as_ref().is_some_and(|credentials| is_cure(credentials) && credentials.renew(timer))
    }

    fn find_credentials(&self, timer: &Timer<'_>) -> Option<io::Result<()>> {
        Some(self.credentials.as_ref()?.require(timer))
    }
}
