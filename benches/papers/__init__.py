"""The experiments of the pAUCEns and SAFS papers."""
