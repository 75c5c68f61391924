//! A connection to a pod's loopback, through the API server, as `kubectl port-forward` makes.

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

/// Dropping it closes the connection.
pub struct Tunnel {
    forwarder: Portforwarder,
    complaint: BoxFuture<'static, Option<String>>,
}

impl Tunnel {
    /// What the kubelet has said went wrong, such as that nothing listens on the port.
    pub async fn complaint(mut self) -> Option<String> {
        let patience = Duration::from_secs(1);
        tokio::time::timeout(patience, &mut self.complaint).await.ok().flatten().map(|words| plain(&words, 500))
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
        let (stream, complaint) = ends.ok_or_else(|| Error::NoAnswer(format!("port {port} was not forwarded")))?;
        Ok((stream, Tunnel { forwarder, complaint: complaint.boxed() }))
    }
}
