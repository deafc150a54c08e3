//! The managed identity of Azure ML, Container Apps and App Service, whose endpoint a variable names.

use std::time::Duration;

use reqsign_azure_storage::Credential;
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Env, Error, Result};
use serde_json::Value;
use url::Url;

use crate::store::net::http;

/// For a token whose expiry is a date in its host's own format.
const SHORT_LIFE: Duration = Duration::from_secs(300);

pub struct Endpoint {
    url_variable: &'static str,
    secret_variable: &'static str,
    secret_header: &'static str,
    api_version: &'static str,
    client_parameter: &'static str,
}

const ENDPOINTS: [Endpoint; 2] = [
    Endpoint {
        url_variable: "IDENTITY_ENDPOINT",
        secret_variable: "IDENTITY_HEADER",
        secret_header: "x-identity-header",
        api_version: "2019-08-01",
        client_parameter: "client_id",
    },
    Endpoint {
        url_variable: "MSI_ENDPOINT",
        secret_variable: "MSI_SECRET",
        secret_header: "secret",
        api_version: "2017-09-01",
        client_parameter: "clientid",
    },
];

impl Endpoint {
    pub fn named_by(variables: &impl Env) -> Option<&'static Self> {
        ENDPOINTS
            .iter()
            .find(|each| variables.var(each.url_variable).and(variables.var(each.secret_variable)).is_some())
    }

    pub async fn token(&self, context: &Context) -> Result<Credential> {
        let variable = |name| context.env_var(name).unwrap_or_default();
        let client = context.env_var("AZURE_CLIENT_ID").or_else(|| context.env_var("DEFAULT_IDENTITY_CLIENT_ID"));
        let query = [("api-version", self.api_version), ("resource", "https://storage.azure.com/")];
        let query = query.into_iter().chain(client.as_deref().map(|client| (self.client_parameter, client)));
        let url = Url::parse_with_params(&variable(self.url_variable), query)
            .map_err(|_| Error::config_invalid("the endpoint is no URL"))?;
        let request = http::Request::get(url.as_str()).header(self.secret_header, variable(self.secret_variable));
        let answer = context.http_send(request.body(Default::default())?).await?;

        let answer: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        let token = answer["access_token"].as_str().ok_or_else(|| Error::unexpected("the answer has no token"))?;
        let seconds = answer["expires_on"].as_i64().or_else(|| answer["expires_on"].as_str()?.parse().ok());
        let expiry = seconds.map_or_else(|| Ok(Timestamp::now() + SHORT_LIFE), Timestamp::from_second)?;
        Ok(Credential::with_bearer_token(token, Some(expiry)))
    }
}
