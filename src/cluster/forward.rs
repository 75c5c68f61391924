//! A connection to a pod's loopback interface through the API server, like `kubectl port-forward`.

use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use tokio::io::DuplexStream;

use super::{
    Cluster,
    call::{Error, call},
};
use crate::model::text::plain;

const ERROR_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it closes the connection.
pub struct Tunnel {
    forwarder: Portforwarder,
    error: BoxFuture<'static, Option<String>>,
}

impl Tunnel {
    /// The error that the kubelet reported, such as that nothing listens on the port.
    pub async fn kubelet_error(mut self) -> Option<String> {
        tokio::time::timeout(ERROR_TIMEOUT, &mut self.error).await.ok().flatten().map(|message| plain(&message, 500))
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}

impl Cluster {
    /// One tunnel carries one connection.
    pub async fn forward(&self, namespace: &str, pod: &str, port: u16) -> Result<(DuplexStream, Tunnel), Error> {
        let (api, ports) = (self.api::<Pod>(namespace), [port]);
        let mut forwarder = call(|| api.portforward(pod, &ports)).await?;
        let ends = forwarder.take_stream(port).zip(forwarder.take_error(port));
        let (stream, error) = ends.ok_or_else(|| Error::NoAnswer(format!("port {port} was not forwarded")))?;
        Ok((stream, Tunnel { forwarder, error: error.boxed() }))
    }
}
