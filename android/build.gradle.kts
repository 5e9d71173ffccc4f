// `gradle assembleRelease` builds build/outputs/aar/vkdelegate-release.aar.
plugins {
    id("com.android.library") version "8.7.3"
}

val abis = providers.gradleProperty("abis").getOrElse("arm64-v8a,x86_64").split(",")
val hasText = providers.gradleProperty("text").getOrElse("true").toBooleanStrict()

android {
    namespace = "dev.vkdelegate"
    compileSdk = 35
    ndkVersion = "27.2.12479018"

    defaultConfig {
        minSdk = 28 // the first with Vulkan 1.1
        consumerProguardFiles("consumer-rules.pro")
        ndk { abiFilters.addAll(abis) }
        externalNativeBuild {
            cmake {
                // Only C crosses between the libraries, so each may hide a C++ library of its own,
                // which cannot clash with an app's libc++_shared.so.
                arguments("-DANDROID_STL=c++_static", "-DVKD_BUILD_TEXT=$hasText")
                targets("vkdelegate", "vkdelegate_jni")
                if (hasText) targets("vkdelegate_text")
            }
        }
    }

    externalNativeBuild {
        cmake {
            path = file("CMakeLists.txt")
            version = "3.22.1"
        }
    }

    compileOptions {
        sourceCompatibility = JavaVersion.VERSION_1_8
        targetCompatibility = JavaVersion.VERSION_1_8
    }
}
