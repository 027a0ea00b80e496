package cluster

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// Plant stores objects in etcd, by their keys below /registry. That makes a fleet in
// seconds, but nothing is defaulted or validated, and each object needs its kind.
func (c *Cluster) Plant(t scope.T, objects map[string]any) {
	t.Helper()
	const perTransaction = 100
	for keys := range slices.Chunk(slices.Collect(maps.Keys(objects)), perTransaction) {
		var puts []any
		for _, key := range keys {
			value, err := json.Marshal(objects[key])
			scope.Must(t, err)
			puts = append(puts, map[string]any{"request_put": map[string][]byte{"key": []byte("/registry/" + key), "value": value}})
		}
		body, err := json.Marshal(map[string]any{"success": puts})
		scope.Must(t, err)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.etcdClients+"/v3/kv/txn", bytes.NewReader(body))
		scope.Must(t, err)
		response, err := http.DefaultClient.Do(request)
		scope.Must(t, err)
		answer, err := io.ReadAll(response.Body)
		response.Body.Close()
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("etcd answered %s: %s (%v)", response.Status, answer, err)
		}
	}
}

// StopControllers kills the scheduler and the controller manager, whose resync each second
// would swamp a planted fleet. Use it only on a cluster that no other test shares.
func (c *Cluster) StopControllers() {
	for _, tool := range []tools.Tool{tools.Scheduler, tools.ControllerManager} {
		c.servers[tool].Kill()
		delete(c.servers, tool)
	}
}
