"""Who may use Perdure: tokens, sign-ins, paired accounts and principals."""
