package agent

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

func TestAnObserverSendsNoWriteWhateverItsRoleAllows(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			t.Errorf("the API server got a %s", r.Method)
		}
		http.NotFound(w, r)
	}))
	defer server.Close()
	a := newAgent(Options{API: &rest.Config{Host: server.URL}, StateDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)})
	defer a.queue.ShutDown()
	a.observer = newObserver()
	cluster, err := a.connect()
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.close()
	if _, err := cluster.GetPV(t.Context(), "pv"); err != nil {
		t.Errorf("a read failed: %v", err)
	}
	if _, err := cluster.CreatePV(t.Context(), new(corev1.PersistentVolume)); err == nil || !strings.Contains(err.Error(), "an observer sends no POST") {
		t.Errorf("a write gave %v", err)
	}
}
