//! The changes that take a write each: adding and removing a rule, and new settings.

use berth_actors::model::Protocol;
use serde_json::{Value, json};

use super::job::Applied;
use super::listeners::creation;
use super::listing::{Listener, Rule, Slot};
use super::{Clb, Place, RecordId, Settings};
use crate::drivers::cloud_common::Result;

/// Reported as unenforced for a rule that has TLS, but with the certificate of another rule.
const OWN_CERTIFICATE: &str = "tls.certId";

impl Clb {
    async fn edit(&self, action: &'static str, instance: &str, listener: &Listener, mut body: Value) -> Result<()> {
        body["LoadBalancerId"] = instance.into();
        body["ListenerId"] = listener.listener_id.as_str().into();
        self.write(action, body).await?;
        Ok(())
    }

    pub(super) async fn add_rule(&self, instance: &str, place: &Place, settings: &Settings) -> Result<Applied> {
        let route = place.key.route.as_deref().ok_or("a rule needs a host and a path")?;
        let name = place.owner.name(&RecordId::for_rules());
        let mut listeners = self.listeners(instance).await?;
        if place.listener(&listeners).is_none() {
            place.check_free(&listeners)?;
            let mut body = creation(instance, place.key.protocol, &Settings::default());
            body["Ports"] = json!([place.key.port]);
            body["ListenerNames"] = json!([name]);
            self.write("CreateListener", body).await?;
            listeners = self.listeners(instance).await?;
        }
        let listener = place.listener(&listeners).ok_or("the new listener is not listed yet")?;

        // A certificate belongs to a host, or without SNI to the whole port. The first one stays.
        let mut same_host = listener.rules.iter().filter(|rule| rule.domain == route.host);
        let of_port = if listener.sni_switch == 0 { listener.certificate.as_ref() } else { None };
        let present = of_port.or_else(|| same_host.find_map(|rule| rule.certificate.as_ref()));
        let mut unenforced = settings.unenforced.clone();
        if !present.map_or(Ok(true), |present| settings.is_served_by(present))? {
            unenforced.push(OWN_CERTIFICATE.into());
        }

        if place.find(&listeners).is_none() {
            // The new rule may outlive the adopted ones, which are all that says whose listener this is.
            if place.owner.record_of(listener).is_none() {
                self.edit("ModifyListener", instance, listener, json!({"ListenerName": name})).await?;
            }
            let mut rule = Value::from(settings.fields.clone());
            rule["Domain"] = route.host.as_str().into();
            rule["Url"] = route.path.as_str().into();
            if present.is_none()
                && let Some(certificate) = &settings.certificate
            {
                rule["Certificate"] = certificate.clone();
            }
            self.edit("CreateRule", instance, listener, json!({"Rules": [rule]})).await?;
            listeners = self.listeners(instance).await?;
        }
        Ok(Applied { handle: Some(place.require(&listeners)?.handle()), unenforced })
    }

    pub(super) async fn remove_rule(&self, instance: &str, place: &Place) -> Result<Applied> {
        let listeners = self.listeners(instance).await?;
        let Some(listener) = place.listener(&listeners) else { return Ok(Applied::default()) };
        let rule = place.find(&listeners).and_then(|slot| slot.rule);
        let stays = |other: &&_| rule.is_none_or(|rule| !std::ptr::eq(rule, *other));
        let others: Vec<_> = listener.rules.iter().filter(stays).collect();
        if others.is_empty() && place.owner.record_of(listener).is_none_or(|record| record == RecordId::for_rules()) {
            self.edit("DeleteListener", instance, listener, json!({})).await?;
        } else if let Some(rule) = rule {
            let mut body = json!({"LocationIds": [rule.location_id]});
            let takes_default = rule.default_server && others.iter().all(|other| other.domain != rule.domain);
            if takes_default && let Some(heir) = others.first() {
                body["NewDefaultServerDomain"] = heir.domain.as_str().into();
            }
            self.edit("DeleteRule", instance, listener, body).await?;
        }
        Ok(Applied::default())
    }

    pub(super) async fn configure(&self, instance: &str, place: &Place, settings: &Settings) -> Result<Applied> {
        let listeners = self.listeners(instance).await?;
        let Slot { listener, rule } = place.require(&listeners)?;
        let mut body = settings.fields.clone();
        if let Some(rule) = rule {
            body.insert("LocationId".into(), rule.location_id.as_str().into());
            self.edit("ModifyRule", instance, listener, body.into()).await?;
        } else if !body.is_empty() {
            let usual = if place.key.protocol == Protocol::Udp { 300 } else { 900 };
            if listener.idle_connect_timeout.is_some_and(|idle| idle != 0 && idle != usual) {
                body.entry("IdleConnectTimeout").or_insert(usual.into());
            }
            self.edit("ModifyListener", instance, listener, body.into()).await?;
        }
        let mut unenforced = settings.unenforced.clone();
        if let Some(rule) = rule
            && !self.replace_certificate(instance, listener, rule, settings).await?
        {
            unenforced.push(OWN_CERTIFICATE.into());
        }
        Ok(Applied { handle: None, unenforced })
    }

    /// Says whether the rule now has the certificate that it asks for. One that other rules share is
    /// never taken from another host, and never loses its check of clients.
    async fn replace_certificate(
        &self,
        instance: &str,
        listener: &Listener,
        rule: &Rule,
        settings: &Settings,
    ) -> Result<bool> {
        let Some(desired) = &settings.certificate else { return Ok(true) };
        let has_sni = listener.sni_switch == 1;
        let sharers: Vec<_> = listener.rules.iter().filter(|other| !has_sni || other.domain == rule.domain).collect();
        let present = if has_sni { &rule.certificate } else { &listener.certificate };
        if let [first, _, ..] = &sharers[..]
            && let Some(present) = present
            && (first.domain != rule.domain || present.mode == "MUTUAL" && desired["SSLMode"] != "MUTUAL")
        {
            return settings.is_served_by(present);
        }
        let (action, body) = if has_sni {
            ("ModifyDomainAttributes", json!({"Domain": rule.domain, "Certificate": desired}))
        } else {
            ("ModifyListener", json!({"Certificate": desired}))
        };
        self.edit(action, instance, listener, body).await.map(|()| true)
    }
}
