// Runs the upstream suite as it is, on the manifests in the folder that MANIFESTS names.
package conformance

import (
	"io/fs"
	"os"
	"testing"

	upstream "sigs.k8s.io/gateway-api/conformance"
)

func TestConformance(t *testing.T) {
	options := upstream.DefaultOptions(t)
	options.ManifestFS = []fs.FS{os.DirFS(os.Getenv("MANIFESTS"))}
	upstream.RunConformanceWithOptions(t, options)
}
