//! What a pool says of a cloud's driver.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Tencent Cloud Load Balancer, for every mode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TencentSpec {
    /// Such as ap-guangzhou.
    pub region: String,
    /// A Secret in Berth's namespace with accessKeyId, accessKeySecret and, optionally, securityToken.
    pub secret_name: String,
    /// The API's host or URL. By default, clb.tencentcloudapi.com.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The API that finds a machine by its IP. By default, the endpoint with cvm for clb.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cvm_endpoint: Option<String>,
    /// Register backends as machines (cvm) or as IPs (eni). By default nodes are machines and the rest IPs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend_mode: Option<BackendMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
pub enum BackendMode {
    Cvm,
    Eni,
}

/// Alibaba Cloud's Classic Load Balancer, for the modes Delegate and InPlace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AlibabaSpec {
    /// Such as cn-hangzhou.
    pub region: String,
    /// A Secret in Berth's namespace with accessKeyId, accessKeySecret and, optionally, securityToken.
    pub secret_name: String,
    /// The API's host or URL, if it is not the region's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
}

/// Huawei Cloud's Elastic Load Balance, for the modes Delegate and InPlace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HuaweiSpec {
    /// Such as cn-north-4.
    pub region: String,
    /// The account's project in that region.
    pub project_id: String,
    /// A Secret in Berth's namespace with accessKeyId, accessKeySecret and, optionally, securityToken.
    pub secret_name: String,
    /// The API's host or URL, if it is not the region's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The API that gives a shared instance its public IP. By default, the endpoint with vpc for elb.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vpc_endpoint: Option<String>,
    /// Whose controller serves the cluster's LoadBalancer Services: cce (the default) or openSource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller: Option<HuaweiController>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum HuaweiController {
    #[default]
    Cce,
    OpenSource,
}
