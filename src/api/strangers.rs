//! Keeps the names of one namespace's objects from the readers of another.

use berth_actors::model::ObjectRef;

/// The kinds that can hold a port, or stand behind one.
const KINDS: [&str; 7] = ["service", "pod", "portclaim", "clbingress", "gateway", "tcproute", "udproute"];

/// `message`, as the readers of `namespace` may see it. It works on the text, since that may be a driver's.
pub fn without_strangers(message: &str, namespace: &str) -> String {
    ObjectRef::hide_in(message, |object| KINDS.contains(&object.kind()) && object.namespace() != namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRANGER: &str = "an object of another namespace";

    #[test]
    fn only_the_objects_of_other_namespaces_lose_their_names() {
        let told = |message| without_strangers(message, "shop");
        assert_eq!(told("80/TCP is held by service/acme/db"), format!("80/TCP is held by {STRANGER}"));
        assert_eq!(told("é (pod/acme/db-0.a:80), clbingress/b/c/pool"), format!("é ({STRANGER}:80), {STRANGER}"));
        for kept in ["80/TCP is held by service/shop/db", "80/HTTP shop.test/a/b; http://edge/a/b", ""] {
            assert_eq!(told(kept), kept);
        }
    }
}
