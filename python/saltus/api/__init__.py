"""The functions and objects that users call. Each joins the layers below."""
