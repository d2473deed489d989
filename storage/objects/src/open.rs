//! Making a client and its thread. Nothing is asked of a bucket yet, so a node starts while that is down.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};

use crate::{Client, Location, RemoteStore};

/// A directory is read and written on these.
const MAX_FILE_THREADS: usize = 8;
/// The broker tries again by itself, and says why meanwhile.
const RETRIES: usize = 3;
const RETRY_TIME: Duration = Duration::from_secs(10);

impl RemoteStore {
    /// Call it on a thread that is not pinned. An error gives the cause and the fix.
    pub fn open(location: &Location) -> Result<Self, String> {
        let client = match location {
            Location::Bucket { name, prefix } => Client {
                store: bucket(name, prefix)?,
                directory: None,
            },
            Location::Directory(path) => {
                let store = LocalFileSystem::new_with_prefix(path).ok();
                let store = store.filter(|_| path.is_dir()).ok_or_else(|| {
                    format!(
                        "{path:?} is no directory that this user can reach; make it, or mount it"
                    )
                })?;
                Client {
                    store: Box::new(store.with_fsync(true)),
                    directory: Some(path.clone()),
                }
            }
        };
        let no_thread = |cause| format!("cannot start its thread: {cause}");
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("remote-files")
            .max_blocking_threads(MAX_FILE_THREADS)
            .build()
            .map_err(no_thread)?;
        let store = Self {
            runtime: runtime.handle().clone(),
            client: Arc::new(client),
        };
        let run = move || runtime.block_on(std::future::pending::<()>());
        (thread::Builder::new()
            .name("remote-store".into())
            .spawn(run))
        .map_err(no_thread)?;
        Ok(store)
    }
}

fn bucket(name: &str, prefix: &str) -> Result<Box<dyn ObjectStore>, String> {
    // reqwest takes the process's provider. It is an error only if that is already this one.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    _ = provider.install_default();
    let retry = RetryConfig {
        max_retries: RETRIES,
        retry_timeout: RETRY_TIME,
        ..RetryConfig::default()
    };
    let mut builder = (AmazonS3Builder::from_env().with_bucket_name(name)).with_retry(retry);
    let value = |key| builder.get_config_value(&key);
    if let Some(endpoint) =
        value(AmazonS3ConfigKey::S3Endpoint).or(value(AmazonS3ConfigKey::Endpoint))
    {
        let url = reqwest::Url::parse(&endpoint).ok();
        let is_plain = match url.as_ref().map(reqwest::Url::scheme) {
            Some("http") => true,
            Some("https") => false,
            _ => return Err("AWS_ENDPOINT_URL must be a URL such as https://HOST:PORT".into()),
        };
        // With no keys, the client would ask the metadata service of an EC2 that this is not.
        let is_amazon = (url.as_ref().and_then(|url| url.host_str()))
            .is_some_and(|host| host.ends_with(".amazonaws.com"));
        let has_identity = [
            AmazonS3ConfigKey::WebIdentityTokenFile,
            AmazonS3ConfigKey::RoleArn,
        ]
        .map(value);
        let has_keys = value(AmazonS3ConfigKey::AccessKeyId).is_some()
            || has_identity.iter().all(Option::is_some);
        if !is_amazon && !has_keys {
            return Err(
                "AWS_ENDPOINT_URL is set, so set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY too"
                    .into(),
            );
        }
        let allow_http = AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp);
        builder = builder.with_config(allow_http, is_plain.to_string());
    }
    let store = builder.build();
    let store = store.map_err(|cause| format!("{cause}; check the AWS_ variables"))?;
    Ok(Box::new(PrefixStore::new(store, prefix)))
}
