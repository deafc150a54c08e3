//! `http://` and `https://`: a WebDAV server, or one that ccache or Bazel would use.

use std::io;

use url::Url;

use super::bucket::{self, Place};
use super::dialect::{Dialect, Service, parse_endpoint, parse_prefix, set_header};
use super::request::Request;
use crate::error::{Error, Result};
use crate::store::StoreOptions;
use crate::store::address::Address;
use crate::store::backend::Opened;
use crate::store::net::http::{Parts, basic_authorization};
use crate::store::net::{Policy, Timer};

struct Web {
    base: Url,
    service: Service,
    authorization: Option<String>,
}

pub fn open(mut address: Address, _: &StoreOptions) -> Result<Opened> {
    let (policy, authorities, token) = (Policy::take_from(&mut address)?, address.take("ca"), address.take("token"));
    let (service, layout) = match address.take("layout").map(|layout| layout.to_lowercase()).as_deref() {
        None | Some("folders") => (Service::Web, ""),
        Some("bazel") => (Service::Bazel, "?layout=bazel"),
        Some(_) => return Err(Error::invalid("location: layout is folders or bazel")),
    };
    address.check_rest("layout, token, timeout, lease, compress and ca")?;
    let base = parse_endpoint(&format!("{}://{}", address.scheme, address.host))
        .map_err(|_| Error::invalid("location has no valid host and port, as in https://cache.example.com/prefix"))?;
    if base.host_str().is_some_and(|host| host.ends_with(".blob.core.windows.net")) {
        return Err(Error::invalid("location is in Azure: write it as az://container/prefix?account=name"));
    }
    if authorities.is_some() && base.scheme() == "http" {
        return Err(Error::invalid("location has a ca, but no TLS: use https://"));
    }
    let login = address.login.map(|(user, password)| basic_authorization(&user, &password.unwrap_or_default()));
    let (authorization, prefix) =
        (token.map(|token| format!("Bearer {token}")).or(login), parse_prefix(&address.path)?);
    let place = Place { name: format!("{base}{prefix}{layout}"), prefix, authorities, policy };
    Ok(bucket::open(place, Web { base, service, authorization: authorization.clone() }, authorization))
}

impl Dialect for Web {
    fn service(&self) -> Service {
        self.service
    }

    fn base(&self) -> Url {
        self.base.clone()
    }

    fn sign(&self, head: &mut Parts, request: &Request<'_>, _: &Timer<'_>) -> io::Result<()> {
        if request.method == "PROPFIND" {
            set_header(head, "depth", "1")?;
        }
        self.authorization.as_ref().map_or(Ok(()), |value| set_header(head, "authorization", value))
    }
}
