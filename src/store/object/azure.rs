//! `az://`: Azure Blob Storage.

use std::io;

use reqsign_azure_storage::{Credential, DefaultCredentialProvider, RequestSigner};
use reqsign_core::{Context, Env, ProvideCredential, SignRequest};
use url::Url;

use super::azure_host::Endpoint;
use super::bucket::{self, Place};
use super::credentials::{Chain, Credentials};
use super::crypto::Ring;
use super::dialect::{Dialect, Service, is_bucket_name, join, parse_endpoint, parse_prefix, set_header};
use super::request::{Request, header};
use super::runner::{Runner, Variables};
use crate::error::{Error, Result};
use crate::store::StoreOptions;
use crate::store::address::Address;
use crate::store::backend::Opened;
use crate::store::net::http::{HeaderMap, Parts};
use crate::store::net::{Policy, Timer};

const API_VERSION: &str = "2023-11-03";

struct Azure {
    base: Url,
    credentials: Option<Credentials<Entra>>,
}

struct Entra {
    account: Option<String>,
}

fn from_connection_string(variables: &Variables, name: &str) -> Option<String> {
    let text = variables.var("AZURE_STORAGE_CONNECTION_STRING")?;
    let mut fields = text.split(';').filter_map(|field| field.split_once('='));
    fields.find(|(found, _)| found.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim().into())
}

fn default_account(variables: &Variables) -> Option<String> {
    let named =
        ["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"].into_iter().find_map(|name| variables.var(name));
    from_connection_string(variables, "AccountName").or(named)
}

impl Chain for Entra {
    type Credential = Credential;
    const ADVICE: &str =
        "set AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN, run az login, or give the machine an identity";

    async fn find(&self, context: &Context) -> reqsign_core::Result<Option<Credential>> {
        let Some(endpoint) = Endpoint::named_by(&Variables(context.env_vars().into_iter().collect())) else {
            return DefaultCredentialProvider::new().provide_credential(context).await;
        };
        match DefaultCredentialProvider::builder().no_imds().build().provide_credential(context).await? {
            None => endpoint.token(context).await.map(Some),
            found => Ok(found),
        }
    }

    fn has_broker(variables: &Variables) -> bool {
        Endpoint::named_by(variables).is_some() || variables.var("AZURE_FEDERATED_TOKEN_FILE").is_some()
    }

    fn secret(credential: &Credential) -> String {
        let (Credential::SharedKey { account_key: secret, .. }
        | Credential::SasToken { token: secret, .. }
        | Credential::BearerToken { token: secret, .. }) = credential;
        secret.clone()
    }

    fn prepare(&self, variables: &mut Variables) {
        let translated = [
            ("AZURE_STORAGE_ACCOUNT_NAME", self.account.clone()),
            (
                "AZURE_STORAGE_ACCOUNT_KEY",
                from_connection_string(variables, "AccountKey").or(variables.var("AZURE_STORAGE_KEY")),
            ),
            ("AZURE_STORAGE_SAS_TOKEN", from_connection_string(variables, "SharedAccessSignature")),
        ];
        variables.0.extend(translated.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    }
}

pub fn open(mut address: Address, _: &StoreOptions) -> Result<Opened> {
    if address.login.is_some() || !is_bucket_name(&address.host) {
        return Err(Error::invalid("location has no valid container, as in az://container/prefix?account=name"));
    }
    let (policy, variables) = (Policy::take_from(&mut address)?, Variables::read());
    let (named, authorities, endpoint) = (address.take("account"), address.take("ca"), address.take("endpoint"));
    let is_anonymous = address.take_flag("anonymous")? == Some(true);
    address.check_rest("account, endpoint, anonymous, timeout, lease, compress and ca")?;

    let account = named.or_else(|| default_account(&variables));
    let is_default = account == default_account(&variables);
    let field = |name| from_connection_string(&variables, name).filter(|_| is_default);
    let suffix = field("EndpointSuffix").unwrap_or("core.windows.net".into());
    let usual =
        account.as_ref().filter(|name| is_bucket_name(name)).map(|name| format!("https://{name}.blob.{suffix}"));
    let endpoint = endpoint.or(field("BlobEndpoint")).or(usual);
    let endpoint = endpoint
        .ok_or_else(|| Error::invalid("location has no account: add ?account=, or set AZURE_STORAGE_ACCOUNT"))?;
    let (mut endpoint, prefix) = (parse_endpoint(&endpoint)?, parse_prefix(&address.path)?);
    endpoint.set_query(None);
    let name = format!("az://{}/{prefix}?endpoint={}", address.host, endpoint.as_str().trim_end_matches('/'));
    let chain = Entra { account: account.clone() };
    let credentials = (!is_anonymous).then(|| Credentials::new(chain, variables.clone(), authorities.clone()));
    let dialect = Azure { base: join(endpoint, &address.host), credentials };
    Ok(bucket::open(Place { name, prefix, authorities, policy }, dialect, (account, variables, is_anonymous)))
}

impl Dialect for Azure {
    fn service(&self) -> Service {
        Service::Azure
    }

    fn base(&self) -> Url {
        self.base.clone()
    }

    fn sign(&self, head: &mut Parts, request: &Request<'_>, timer: &Timer<'_>) -> io::Result<()> {
        set_header(head, "x-ms-version", API_VERSION)?;
        if request.method == "PUT" {
            set_header(head, "content-length", &request.body.len().to_string())?;
            if request.query.is_empty() {
                set_header(head, "x-ms-blob-type", "BlockBlob")?;
            }
        }
        match self.credentials.as_ref().map(|credentials| credentials.get(timer)).transpose()?.flatten() {
            None => Ok(()),
            Some(Credential::BearerToken { token, .. }) => {
                set_header(head, "authorization", &format!("Bearer {token}"))
            }
            Some(credential) => {
                let (signer, context) = (RequestSigner::new(), Context::new().with_crypto(Ring));
                let signed = Runner::default().run(signer.sign_request(&context, head, Some(&credential), None), None);
                signed.ok_or_else(|| {
                    io::Error::other("the account's key is not in Base64, or the SAS token is malformed")
                })
            }
        }
    }

    fn recover(&self, status: u16, answer: &HeaderMap, timer: &Timer<'_>) -> bool {
        let lacks_role = header(answer, "x-ms-error-code") == Some("AuthorizationPermissionMismatch");
        matches!(status, 401 | 403)
            && !lacks_role
            && self.credentials.as_ref().is_some_and(|credentials| credentials.renew(timer))
    }

    fn find_credentials(&self, timer: &Timer<'_>) -> Option<io::Result<()>> {
        Some(self.credentials.as_ref()?.require(timer))
    }
}
