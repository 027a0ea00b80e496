package plugin

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/cluster"
)

// approver is the name by which the API server knows the user. It is "" where
// the server does not tell, as before Kubernetes 1.28.
func (p *Plugin) approver(ctx context.Context) string {
	p.askName.Do(func() {
		if review, err := p.API.Typed.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{}); err == nil {
			p.name = review.Status.UserInfo.Username
		}
	})
	return p.name
}

// signed is the write that gives an approval, or retire-on-release, in the
// user's name. With no name it takes off that of an earlier approver.
func (p *Plugin) signed(ctx context.Context, key string, uid types.UID, dryRun bool) cluster.Edit {
	edit := cluster.Edit{Key: key, Value: new(string(uid)), DryRun: dryRun, With: kube.Values{marks.AnnApprovedBy: nil}}
	if name := p.approver(ctx); name != "" {
		edit.With[marks.AnnApprovedBy] = &name
	}
	return edit
}

// Sign gives an approval in the user's name, without asking. It fails if change finds
// something that matters in a later version of the PV.
func (p *Plugin) Sign(ctx context.Context, pv *corev1.PersistentVolume, approval Approval, change func(was, now *corev1.PersistentVolume) string) (*corev1.PersistentVolume, error) {
	return p.annotate(ctx, pv, p.signed(ctx, string(approval), pv.UID, false), change)
}
