//! `s3://`: Amazon S3, and the servers that speak its protocol.

use std::io;
use std::time::UNIX_EPOCH;

use reqsign_aws_core::signing::canonical_uri;
use reqsign_aws_core::{Credential, DefaultCredentialProvider, SharedConfig};
use reqsign_aws_v4::{S3ExpressSessionConfig, S3ExpressSessionGrant, S3ExpressSessionGranter};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Env, GrantCredential, ProvideCredential};
use url::Url;

use super::bucket::{self, Place};
use super::credentials::{Chain, Credentials};
use super::dialect::{Dialect, Service, is_bucket_name, join, parse_endpoint, parse_prefix, shown_endpoint};
use super::request::{Request, header};
use super::runner::{Runner, Variables};
use super::sigv4;
use crate::error::{Error, Result};
use crate::store::StoreOptions;
use crate::store::address::Address;
use crate::store::backend::Opened;
use crate::store::net::http::{HeaderMap, HeaderValue, Parts};
use crate::store::net::{Policy, Timer};
use crate::sys::sync::Mutex;

/// A refusal is blamed on the clock if the server's differs by more seconds than this. S3 allows 15 minutes.
const CLOCK_TOLERANCE: i64 = 150;

struct S3 {
    /// `None` is AWS itself.
    endpoint: Option<Url>,
    is_virtual_hosted: bool,
    is_express: bool,
    demands: Demands,
    credentials: Option<Credentials<Aws>>,
    /// What the server's answers can correct: the bucket's region, and by how many seconds its clock is ahead.
    learned: Mutex<(Bucket, i64)>,
}

#[derive(Clone)]
struct Bucket {
    name: String,
    region: String,
    url: Url,
}

/// The headers that a bucket's policy may demand.
#[derive(Clone, Debug, Default)]
struct Demands {
    of_every_request: HeaderMap,
    of_new_objects: HeaderMap,
}

impl Demands {
    fn take_from(address: &mut Address) -> Result<Self> {
        let mut demands = Self::default();
        if address.take_flag("requester_pays")? == Some(true) {
            demands.of_every_request.insert("x-amz-request-payer", HeaderValue::from_static("requester"));
        }
        let key = address.take("sse_kms_key_id");
        let method = match (address.take("sse").map(|method| method.trim().to_lowercase()).as_deref(), &key) {
            (None, None) => return Ok(demands),
            (Some("aes256"), None) => "AES256",
            (None | Some("aws:kms" | "kms"), _) => "aws:kms",
            (Some("aws:kms:dsse"), _) => "aws:kms:dsse",
            _ => return Err(Error::invalid("location: sse is aws:kms, aws:kms:dsse, or AES256, which takes no key")),
        };
        demands.of_new_objects.insert("x-amz-server-side-encryption", HeaderValue::from_static(method));
        if let Some(key) = key {
            let key = HeaderValue::from_str(key.trim()).ok().filter(|key| !key.is_empty());
            let key = key.ok_or_else(|| Error::invalid("location: sse_kms_key_id is a key's id, alias or ARN"))?;
            demands.of_new_objects.insert("x-amz-server-side-encryption-aws-kms-key-id", key);
        }
        Ok(demands)
    }

    fn of(&self, request: &Request<'_>) -> HeaderMap {
        let mut headers = self.of_every_request.clone();
        if let ("PUT", []) | ("POST", [("uploads", _)]) = (request.method, request.query) {
            headers.extend(self.of_new_objects.clone());
        }
        headers
    }
}

struct Aws {
    asks_instance: bool,
    /// A directory bucket takes only the keys of a session, which last five minutes.
    express: Option<S3ExpressSessionGranter>,
}

impl Chain for Aws {
    type Credential = Credential;
    const ADVICE: &str = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the machine a role";

    async fn find(&self, context: &Context) -> reqsign_core::Result<Option<Credential>> {
        let chain = DefaultCredentialProvider::builder();
        let chain = if self.asks_instance { chain } else { chain.no_imds() };
        match (chain.build().provide_credential(context).await?, &self.express) {
            (Some(keys), Some(express)) => express.grant_credential(context, &keys, None).await.map(Some),
            (found, _) => Ok(found),
        }
    }

    fn has_broker(variables: &Variables) -> bool {
        ["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_WEB_IDENTITY_TOKEN_FILE"]
            .iter()
            .any(|name| variables.var(name).is_some())
    }

    fn secret(keys: &Credential) -> String {
        format!("{:?}", (&keys.access_key_id, &keys.secret_access_key, &keys.session_token))
    }
}

fn locate(endpoint: Option<&Url>, is_virtual_hosted: bool, name: &str, region: &str) -> Option<Bucket> {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let url = endpoint.cloned().or_else(|| format!("https://s3.{region}.{domain}").parse().ok());
    let mut url = url.filter(|_| is_bucket_name(name) && is_bucket_name(region) && !region.contains('.'))?;
    if is_virtual_hosted {
        url.set_host(Some(&format!("{name}.{}", url.host_str()?))).ok()?;
    } else {
        url = join(url, &format!("{name}/"));
    }
    Some(Bucket { name: name.into(), region: region.into(), url })
}

pub fn open(mut address: Address, _: &StoreOptions) -> Result<Opened> {
    if address.login.is_some() {
        return Err(Error::invalid(
            "location has an @: give S3's keys in AWS_* variables or the shared credentials file",
        ));
    }
    let (policy, is_anonymous) = (Policy::take_from(&mut address)?, address.take_flag("anonymous")? == Some(true));
    let (variables, runner) = (Variables::read(), Runner::default());
    let profile = runner.run(SharedConfig::new().load(&runner.context(variables.clone())), None);
    let mut setting = |own, names: &[&str], name| {
        let in_profile = || Some(profile.as_ref()?.get(name)?.to_owned());
        address.take(own).or_else(|| names.iter().find_map(|name| variables.var(name))).or_else(in_profile)
    };
    let endpoint = setting("endpoint", &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], "endpoint_url");
    let endpoint = endpoint.as_deref().map(parse_endpoint).transpose()?;
    let region = setting("region", &["AWS_REGION", "AWS_DEFAULT_REGION"], "region").unwrap_or("us-east-1".into());
    let authorities = setting("ca", &["AWS_CA_BUNDLE"], "ca_bundle");
    let is_virtual_hosted = match address.take("addressing").map(|style| style.to_lowercase()).as_deref() {
        Some("virtual") => true,
        Some("path") => false,
        Some(_) => return Err(Error::invalid("location: addressing is virtual or path")),
        // A wildcard certificate does not cover a name with dots.
        None => endpoint.is_none() && !address.host.contains('.'),
    };
    let demands = Demands::take_from(&mut address)?;
    address.check_rest(
        "endpoint, region, addressing, anonymous, sse, sse_kms_key_id, requester_pays, timeout, lease, compress and ca",
    )?;
    let invalid = || Error::invalid("location has no valid bucket and region, as in s3://bucket/prefix");
    let mut bucket = locate(endpoint.as_ref(), is_virtual_hosted, &address.host, &region).ok_or_else(invalid)?;
    let mut express = None;
    if endpoint.is_none() && address.host.ends_with("--x-s3") {
        let config = S3ExpressSessionConfig::from_bucket(&address.host, &region)
            .map_err(|_| Error::invalid(format!("location: the bucket's zone is not in {region}: add ?region=")))?;
        bucket.url = config.endpoint().parse().map_err(|_| invalid())?;
        express = Some(S3ExpressSessionGranter::new(config, S3ExpressSessionGrant::maximum_allowed()));
    }
    let prefix = parse_prefix(&address.path)?;
    let name = format!("s3://{}/{prefix}{}", address.host, shown_endpoint(endpoint.as_ref()));

    // An EC2 instance's role means nothing to another maker's server.
    let is_amazon = bucket.url.host_str().is_some_and(|host| host.contains(".amazonaws.com") || host.ends_with(".aws"));
    let asks_instance = is_amazon || variables.var("AWS_EC2_METADATA_SERVICE_ENDPOINT").is_some();
    let (is_express, chain) = (express.is_some(), Aws { asks_instance, express });
    let credentials = (!is_anonymous).then(|| Credentials::new(chain, variables.clone(), authorities.clone()));
    let settings = (region, variables, is_anonymous, demands.clone());
    let dialect =
        S3 { endpoint, is_virtual_hosted, is_express, demands, credentials, learned: Mutex::new((bucket, 0)) };
    Ok(bucket::open(Place { name, prefix, authorities, policy }, dialect, settings))
}

impl Dialect for S3 {
    fn service(&self) -> Service {
        Service::S3
    }

    fn base(&self) -> Url {
        self.learned.lock().0.url.clone()
    }

    fn sign(&self, head: &mut Parts, request: &Request<'_>, timer: &Timer<'_>) -> io::Result<()> {
        // S3 would take a plus in the path for a blank.
        let (origin, query) = (self.base().origin().ascii_serialization(), head.uri.query());
        let path = canonical_uri(head.uri.path()).map_err(io::Error::other)?;
        let url = query.map_or_else(|| format!("{origin}{path}"), |query| format!("{origin}{path}?{query}"));
        head.uri = url.parse().map_err(io::Error::other)?;

        // Conditions and ranges stay unsigned, since a gateway may drop or rewrite them.
        let unsigned = std::mem::replace(&mut head.headers, self.demands.of(request));
        if let Some(keys) = self.credentials.as_ref().map(|credentials| credentials.get(timer)).transpose()?.flatten() {
            let (bucket, clock_offset) = self.learned.lock().clone();
            Timestamp::from_second(Timestamp::now().as_second() + clock_offset)
                .and_then(|now| sigv4::sign(head, &keys, &bucket.region, self.is_express, now))
                // The error might quote a secret.
                .map_err(|_| {
                    io::Error::other("the access key or the session token has a character that no header can hold")
                })?;
        }
        head.headers.extend(unsigned);
        Ok(())
    }

    fn lists_only_folders(&self) -> bool {
        self.is_express
    }

    fn recover(&self, status: u16, answer: &HeaderMap, timer: &Timer<'_>) -> bool {
        let (bucket, clock_offset) = self.learned.lock().clone();
        let region =
            header(answer, "x-amz-bucket-region").filter(|&region| region != bucket.region && !self.is_express);
        let moved =
            region.and_then(|region| locate(self.endpoint.as_ref(), self.is_virtual_hosted, &bucket.name, region));
        let date = header(answer, "date")
            .and_then(|date| httpdate::parse_http_date(date).ok()?.duration_since(UNIX_EPOCH).ok());
        let offset = date.map(|date| date.as_secs() as i64 - Timestamp::now().as_second());
        let offset = offset.filter(|&offset| (offset - clock_offset).abs() > CLOCK_TOLERANCE);
        if moved.is_some() || offset.is_some() {
            *self.learned.lock() = (moved.unwrap_or(bucket), offset.unwrap_or(clock_offset));
            return true;
        }
        // An expired token gets a 400.
        matches!(status, 400 | 401 | 403)
            && self.credentials.as_ref().is_some_and(|credentials| credentials.renew(timer))
    }

    fn find_credentials(&self, timer: &Timer<'_>) -> Option<io::Result<()>> {
        Some(self.credentials.as_ref()?.require(timer))
    }
}
