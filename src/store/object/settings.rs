//! Settings from where the AWS tools keep them: the environment, then the shared credentials and config files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rusty_s3::Credentials;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The settings of the profile in use: those of the credentials file, then those of the config file.
pub struct Settings([BTreeMap<String, String>; 2]);

impl Settings {
    pub fn read() -> Self {
        let profile = variable("AWS_PROFILE").unwrap_or("default".into());
        Self([("AWS_SHARED_CREDENTIALS_FILE", "credentials"), ("AWS_CONFIG_FILE", "config")].map(|(name, file)| {
            let path = variable(name)
                .map(PathBuf::from)
                .or_else(|| Some(PathBuf::from(variable("HOME")?).join(".aws").join(file)));
            let (mut settings, mut is_ours) = (BTreeMap::new(), false);
            for line in path.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default().lines() {
                if let Some((section, _)) = line.trim().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                    is_ours = section.trim().trim_start_matches("profile ").trim() == profile;
                } else if let Some((name, value)) = line.split_once('=').filter(|_| is_ours) {
                    settings.insert(name.trim().to_lowercase(), value.trim().to_owned());
                }
            }
            settings
        }))
    }

    pub fn get(&self, variables: &[&str], name: &str) -> Option<String> {
        variables.iter().copied().find_map(variable).or_else(|| self.0.iter().find_map(|file| file.get(name).cloned()))
    }

    /// All from one source. `None` makes anonymous requests.
    pub fn credentials(&self) -> Option<Credentials> {
        let from = |get: &dyn Fn(&str) -> Option<String>| {
            let (key, secret) = (get("aws_access_key_id")?, get("aws_secret_access_key")?);
            Some(match get("aws_session_token") {
                Some(token) => Credentials::new_with_token(key, secret, token),
                None => Credentials::new(key, secret),
            })
        };
        from(&|name| variable(&name.to_uppercase()))
            .or_else(|| self.0.iter().find_map(|file| from(&|name| file.get(name).cloned())))
    }
}
